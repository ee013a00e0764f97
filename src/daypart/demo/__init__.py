"""The demo: the real agents on an in-memory broker and fakeredis."""
