-- For wrk: asks for the queries in a file, in turn. With a padding above 0, no query is ever sent in the same spelling
-- twice, so none is answered from the cache.
local queries, asked, padding = {}, 0, 0

function init(args)
  for line in io.lines(args[1]) do queries[#queries + 1] = line end
  padding = tonumber(args[2])
end

function request()
  local extra = padding > 0 and padding + math.floor(asked / #queries) or 0
  asked = asked + 1
  return wrk.format(nil, "/api/v1/best?" .. queries[asked % #queries + 1] .. string.rep("&", extra))
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format('{"per_s": %f, "median_us": %d, "errors": %d, "requests": %d}\n',
    summary.requests / summary.duration * 1e6, latency:percentile(50),
    e.connect + e.read + e.write + e.status + e.timeout, summary.requests))
end
