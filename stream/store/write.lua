-- Change one shard atomically, if it is as the caller read it. transaction.py builds the arguments.
-- Returns 1 on success, 0 if a profile has changed, and -1 if a checkpoint has.
local state, revision, sums, conditions, users, generations, catalog_version = unpack(KEYS, 1, 7)
local plan, revisions = cjson.decode(ARGV[1]), ARGV[2]
local FIRST_KEY, FIRST_ARGUMENT, REVISION_BYTES = 8, 3, 8
local MAX_ARGUMENTS = 4000 -- Lua unpacks at most 8,000
local NO_REVISION = string.rep("\0", REVISION_BYTES)

for field, expected in pairs(plan.expected) do
  if (redis.call("HGET", state, field) or "") ~= expected then return -1 end
end
for field, minimum in pairs(plan.minimums) do
  local offset = string.match(redis.call("HGET", state, field) or "", "^%d+")
  if not offset or tonumber(offset) < minimum then return -1 end
end
for i = 0, #revisions / REVISION_BYTES - 1 do
  local actual = redis.call("GETRANGE", KEYS[FIRST_KEY + i], "0", "7")
  local expected = revisions:sub(REVISION_BYTES * i + 1, REVISION_BYTES * (i + 1))
  if (actual == "" and NO_REVISION or actual) ~= expected then return 0 end
end

-- A full Redis refuses a script only at its first write, and never refuses a deletion.
if plan.ignores_memory_limit then redis.call("HDEL", state, "") end
if redis.call("INCR", revision) == 1 then redis.call("SADD", generations, plan.generation) end
for field, value in pairs(plan.state) do redis.call("HSET", state, field, value) end
if plan.catalog_version ~= "" and plan.catalog_version ~= redis.call("GET", catalog_version) then
  redis.call("HDEL", state, "completed") -- these events may have missed a track: sweep again
end

for code, change in pairs(plan.sums) do
  local totals = cjson.decode(redis.call("HGET", sums, code) or "[]")
  local profile_count = (totals[1] or 0) + change[1]
  if profile_count <= 0 and change[1] < 0 then
    redis.call("HDEL", sums, code)
    redis.call("HDEL", conditions, code)
  else
    for i = 1, math.max(#change, #totals) do -- cjson would round to 14 digits
      change[i] = string.format("%.17g", (change[i] or 0) + (totals[i] or 0))
    end
    redis.call("HSET", sums, code, "[" .. table.concat(change, ",") .. "]")
    if plan.conditions[code] then redis.call("HSET", conditions, code, plan.conditions[code]) end
  end
end

local argument, entries, entry_count = FIRST_ARGUMENT, {}, 0
for key = FIRST_KEY, FIRST_KEY + plan.value_count - 1 do
  if ARGV[argument] == "" then
    redis.call("UNLINK", KEYS[key])
  else
    entries[entry_count + 1], entries[entry_count + 2] = KEYS[key], ARGV[argument]
    entry_count = entry_count + 2
  end
  argument = argument + 1
end
for first = 1, entry_count, MAX_ARGUMENTS do
  redis.call("MSET", unpack(entries, first, math.min(first + MAX_ARGUMENTS - 1, entry_count)))
end
for i, command in ipairs(plan.commands) do
  local key, last = KEYS[FIRST_KEY + plan.value_count + i - 1], argument + command[2] - 1
  redis.call(command[1], key, unpack(ARGV, argument, last))
  argument = last + 1
end
return 1
