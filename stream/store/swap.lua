-- Set KEYS[1] to ARGV[2] if it holds ARGV[1], where "" means absent. Further ARGV are SET options.
if (redis.call("GET", KEYS[1]) or "") ~= ARGV[1] then return 0 end
redis.call("SET", KEYS[1], unpack(ARGV, 2))
return 1
