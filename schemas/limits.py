"""Documented limits. Input that exceeds one is rejected."""

MESSAGE_BYTES = 1 << 20
CANDIDATES = 5_000
EXCLUDED_TRACKS = 10_000
ARTIST_GAP = 50
ID_LENGTH = 256
CONTEXT_ENTRIES = 64
FEATURES = 4_096
FEATURE_MAGNITUDE = 1e12  # keeps every sum and squared distance finite
EVENTS_PER_POST = 10_000
POST_BYTES = 16 << 20

# Load beyond these is shed. They apply to one worker's HTTP server.
CONNECTIONS = 4_096
QUEUED_REQUESTS = 1_024
QUEUED_CANDIDATES = 200_000
REQUEST_MEMORY_BYTES = 224 << 20  # the estimated size of all requests in progress, once parsed
LARGE_REQUEST_MEMORY_BYTES = 192 << 20  # large bodies leave the remainder to small ones
SOCKET_BUFFER_BYTES = 96 << 20  # unfinished requests and unread responses
