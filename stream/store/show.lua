#!lua name=daypart
-- Read-only functions that return stored profiles as JSON; docs/profiles.md describes them.
-- On Redis Cluster a shard is named as the one key, and a call reads only that shard.
-- The formats are those of profile_format.py, body.py and catalog_format.py.
local FORMAT, HEADER_BYTES, RECORD_BYTES, METADATA_BYTES = 2, 144, 34, 34
local MAX_USERS, MAX_LIMIT, DEFAULT_LIMIT, CLOCK_SKEW_MS = 100, 50, 10, 300000
local PLAY, SKIP, LIKE, DISLIKE, UNDISLIKE, IMPRESSION = 0, 1, 2, 4, 5, 7
local TIMES_OF_DAY = { "night", "morning", "afternoon", "evening" }
local LABELS = { "track_id", "artist_id", "title", "artist_name" }
local ARRAY = {} -- the metatable of arrays

local function create_array() return setmetatable({}, ARRAY) end

-- cjson would encode an empty array as an object, and round numbers to 14 digits.
local function encode_json(value)
  if type(value) == "number" then return string.format("%.17g", value) end
  if type(value) ~= "table" then return cjson.encode(value) end
  local parts = {}
  if getmetatable(value) == ARRAY then
    for i, item in ipairs(value) do parts[i] = encode_json(item) end
    return "[" .. table.concat(parts, ",") .. "]"
  end
  for name, item in pairs(value) do parts[#parts + 1] = cjson.encode(name) .. ":" .. encode_json(item) end
  return "{" .. table.concat(parts, ",") .. "}"
end

-- Return the layout, with its `columns` and `feature_bytes`, or nil if none is stored.
local function open_store(shard_name, prefix)
  prefix = prefix or "daypart"
  local text = redis.call("GET", (shard_name or prefix) .. ":layout")
  if not text then return nil end
  local store = cjson.decode(text)
  store.prefix, store.shard_name, store.columns, store.feature_bytes = prefix, shard_name, create_array(), 0
  for _, feature in ipairs(store.features) do
    local name, size = feature:match("^[^:%[]+"), tonumber(feature:match("%[(%d+)%]") or "")
    for i = 0, (size or 1) - 1 do table.insert(store.columns, size and name .. "_" .. i or name) end
    store.feature_bytes = store.feature_bytes + (size and 2 + 3 * size or 8)
  end
  return store
end

-- Return the key prefix of the shard of `hash`, or nil if the call names another shard.
local function get_shard_prefix(store, hash)
  local tag = ":{" .. hash % store.shards .. "}"
  if store.shard_name and store.shard_name:sub(-#tag) ~= tag then return nil end
  return string.format("%s:g%.0f:", store.shard_name or store.prefix .. tag, store.generation)
end

-- Return the user's profile with vectors, and its head and key; or nil if it has no events.
local function read_profile(store, user_id)
  local digest = redis.sha1hex(user_id):sub(1, 32)
  local prefix = get_shard_prefix(store, tonumber(digest:sub(1, 4), 16))
  if not prefix then error(redis.error_reply("ERR user " .. cjson.encode(user_id) .. " is in another shard")) end
  local key = prefix .. "user:" .. digest
  local head = redis.call("GET", key)
  if not head then return nil end
  local _, event_count, row_count = struct.unpack("<i8i8i8", head)
  if event_count == 0 then return nil end
  local conditions = {}
  for row = 0, row_count - 1 do
    local offset = 1 + HEADER_BYTES + row * (16 + 8 * #store.columns)
    local code, plays = struct.unpack("<dd", head, offset)
    local name = redis.call("HGET", prefix .. "conditions", string.format("%.0f", code))
    if name and plays > 0 then
      local context, value = unpack(cjson.decode(name))
      local vector = create_array()
      for i = 1, #store.columns do vector[i] = struct.unpack("<d", head, offset + 8 + 8 * i) / plays end
      conditions[context] = conditions[context] or {}
      conditions[context][value] = { plays = plays, vector = vector }
    end
  end
  return { user_id = user_id, events = event_count, conditions = conditions }, head, key
end

local function decode_body(body)
  local records = {}
  if not body or #body == 0 then return records end
  local count, track_count, heard_count = struct.unpack("<I4I4I4", body)
  local heard_bytes = heard_count > 0 and heard_count + 8 * math.ceil((heard_count + 8192) / 64) or 0
  local offset, second, next_track = 17 + 12 * track_count + heard_bytes, 0, 0
  local function read_varint()
    local value, scale = 0, 1
    repeat
      local byte = body:byte(offset)
      value, scale, offset = value + byte % 128 * scale, scale * 128, offset + 1
    until byte < 128
    return value
  end
  for i = 1, count do
    local flags = body:byte(offset)
    offset = offset + 1
    second = second + read_varint()
    local milliseconds = bit.band(flags, 0x40) > 0 and read_varint() or 0
    if flags >= 0x80 then read_varint() end -- the context key
    local track = read_varint() - 1
    if track < 0 then track, next_track = next_track, next_track + 1 end
    records[i] = {
      track = body:sub(17 + 8 * track, 24 + 8 * track), time = 1000 * second + milliseconds,
      artist = struct.unpack("<I4", body, 17 + 8 * track_count + 4 * track),
      type = flags % 8, time_of_day = bit.rshift(flags, 3) % 8,
    }
  end
  return records
end

-- Return the records of the body and of the head's tail, in time order.
local function read_records(store, head, key)
  local records = decode_body(redis.call("GET", key .. ":body"))
  local row_count, link_count = struct.unpack("<i8i8", head, 17)
  local tail_start = 1 + HEADER_BYTES + row_count * (16 + 8 * #store.columns) + 16 * link_count
  for offset = tail_start, #head, RECORD_BYTES do
    local track, time, _, artist, _, event_type, time_of_day = struct.unpack("<c8i8i8I4I4BB", head, offset)
    local index = #records
    while index > 0 and records[index].time > time do index = index - 1 end
    table.insert(records, index + 1, { track = track, time = time, artist = artist, type = event_type, time_of_day = time_of_day })
  end
  return records
end

-- Return the key of the 8-byte `track` and, if this call can read its shard, its labels.
local function describe_track(store, track)
  local description = { track_key = string.format(("%02x"):rep(8), track:reverse():byte(1, 8)) }
  local prefix = get_shard_prefix(store, (struct.unpack("<I6", track, 3)))
  local entry = prefix and redis.call("HGET", prefix .. "tracks", track)
  if entry then
    local labels_start = METADATA_BYTES + 2 + entry:byte(METADATA_BYTES + 1) * store.feature_bytes
    for i, label in ipairs(cjson.decode(entry:sub(labels_start))) do
      description[LABELS[i]] = label ~= "" and label or nil
    end
  end
  return description
end

local function list_tracks(store, records, limit)
  local tracks, is_listed = create_array(), {}
  for _, record in ipairs(records) do
    if #tracks == limit then break end
    if not is_listed[record.track] then
      is_listed[record.track], tracks[#tracks + 1] = true, describe_track(store, record.track)
      tracks[#tracks].timestamp_ms = record.time
    end
  end
  return tracks
end

local function list_top_artists(store, plays, limit)
  local counts, by_artist, artists = {}, {}, create_array()
  for index, play in ipairs(plays) do
    if play.artist ~= 0 then
      if not by_artist[play.artist] then
        by_artist[play.artist] = { track = play.track, index = index, plays = 0 }
        counts[#counts + 1] = by_artist[play.artist]
      end
      by_artist[play.artist].plays = by_artist[play.artist].plays + 1
    end
  end
  table.sort(counts, function(a, b) return a.plays > b.plays or a.plays == b.plays and a.index < b.index end)
  for i = 1, math.min(limit, #counts) do
    artists[i] = describe_track(store, counts[i].track)
    artists[i].plays = counts[i].plays
  end
  return artists
end

-- Return the user's summary, as summaries.py builds it.
local function read_summary(store, user_id, limit, until_ms)
  local summary, head, key = read_profile(store, user_id)
  if not summary then return cjson.null end
  local records, history_count, plays, plays_by_time = read_records(store, head, key), 0, {}, { {}, {}, {}, {}, {} }
  local feedback, has_pair, has_feedback = { [LIKE] = {}, [DISLIKE] = {} }, {}, {}
  for i = #records, 1, -1 do
    local record = records[i]
    if record.time <= until_ms and record.type < IMPRESSION then
      summary.last_seen_ms = summary.last_seen_ms or record.time
      if record.type <= SKIP then
        history_count = history_count + 1
        if record.type == PLAY and history_count <= store.history then
          table.insert(plays, record)
          table.insert(plays_by_time[record.time_of_day + 1], record)
        end
      elseif record.type <= UNDISLIKE then
        local pair = record.track .. bit.rshift(record.type, 1)
        if feedback[record.type] and not has_pair[pair] and not has_feedback[record.track] then
          has_feedback[record.track] = true
          table.insert(feedback[record.type], record)
        end
        has_pair[pair] = true
      end
    end
  end
  summary.last_seen_ms = summary.last_seen_ms or cjson.null
  summary.recent_tracks, summary.times_of_day = list_tracks(store, plays, limit), {}
  for i, name in ipairs(TIMES_OF_DAY) do
    summary.times_of_day[name] = {
      recent_tracks = list_tracks(store, plays_by_time[i], limit),
      top_artists = list_top_artists(store, plays_by_time[i], limit),
    }
  end
  summary.like_count, summary.likes = #feedback[LIKE], list_tracks(store, feedback[LIKE], limit)
  summary.dislike_count, summary.dislikes = #feedback[DISLIKE], list_tracks(store, feedback[DISLIKE], limit)
  return summary
end

local function show_profile(keys, arguments)
  if not arguments[1] then return redis.error_reply("usage: daypart_profile 0 USER [PREFIX]") end
  local store = open_store(keys[1], arguments[2])
  local profile = store and read_profile(store, arguments[1])
  if not profile then return false end
  for _, conditions in pairs(profile.conditions) do
    for value, condition in pairs(conditions) do
      conditions[value] = { plays = condition.plays, centroid = {} }
      for i, column in ipairs(store.columns) do conditions[value].centroid[column] = condition.vector[i] end
    end
  end
  return cjson.encode(profile)
end

local function is_string_array(value, max_count, pattern)
  if type(value) ~= "table" or #value > max_count then return false end
  for index, item in pairs(value) do
    if type(index) ~= "number" or type(item) ~= "string" or not item:match(pattern) then return false end
  end
  return true
end

-- Register `name 0 JSON [PREFIX]`. `handler(store, request)` returns nil for an invalid request.
local function register_handler(name, usage, handler)
  local function run_handler(keys, arguments)
    local store = open_store(keys[1], arguments[2])
    if not store or store.format ~= FORMAT then
      return redis.error_reply("ERR no profiles of format 2 have this prefix; start a worker")
    end
    local is_json, request = pcall(cjson.decode, arguments[1])
    local response = is_json and type(request) == "table" and handler(store, request)
    return response and encode_json(response) or redis.error_reply("ERR usage: " .. name .. " 0 " .. usage)
  end
  redis.register_function({ function_name = name, callback = run_handler, flags = { "no-writes" } })
end

redis.register_function({ function_name = "daypart_profile", callback = show_profile, flags = { "no-writes" } })

register_handler("daypart_profiles", '{"user_ids": [up to 100 strings], "limit": 0 to 50} [PREFIX]', function(store, request)
  local limit, profiles = request.limit or DEFAULT_LIMIT, create_array()
  if type(limit) ~= "number" or limit % 1 ~= 0 or limit < 0 or limit > MAX_LIMIT then return nil end
  if not is_string_array(request.user_ids, MAX_USERS, ".") then return nil end
  local until_ms = 1000 * redis.call("TIME")[1] + CLOCK_SKEW_MS
  for i, user_id in ipairs(request.user_ids) do profiles[i] = read_summary(store, user_id, limit, until_ms) end
  return { features = store.columns, profiles = profiles }
end)

register_handler("daypart_tracks", "[up to 1000 track keys] [PREFIX]", function(store, track_keys)
  if not is_string_array(track_keys, 1000, "^" .. ("%x"):rep(16) .. "$") then return nil end
  local tracks = create_array()
  for i, key in ipairs(track_keys) do
    tracks[i] = describe_track(store, struct.pack("<I4I4", tonumber(key:sub(9), 16), tonumber(key:sub(1, 8), 16)))
  end
  return tracks
end)
