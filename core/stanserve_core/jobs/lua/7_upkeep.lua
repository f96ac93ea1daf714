-- What janitors, webhooks and monitoring ask for.

-- A build is seen only as its model's status, so its own record need not last.
local BUILD_RECORD_MS = 3600 * 1000

function op.expire(a)
  local due = call('ZRANGE', key('ended_builds'), '-inf', now - BUILD_RECORD_MS, 'BYSCORE', 'LIMIT', 0, 100)
  if #due == 0 and a.retention then
    due = call('ZRANGE', key('ended'), '-inf', now - a.retention, 'BYSCORE', 'LIMIT', 0, 100)
  end
  for _, name in ipairs(due) do
    if name:sub(1, 4) == 'job:' then
      delete_job(read(key(name)))
    else
      delete_batch(read(key(name)))
    end
  end
  return #due
end

local function may_be_emptied(prefix)
  local score = call('ZSCORE', key('trash'), prefix)
  if not score or tonumber(score) > now then
    return false
  elseif call('HEXISTS', key('pins'), (prefix:gsub('/$', ''))) == 1 then
    call('ZADD', key('trash'), now + 2000, prefix)
    return false
  end
  return true
end

-- Returns those of some prefixes, or of all, that may be emptied now. None may while a backup is being made.
function op.due_trash(a)
  local due = {}
  if call('EXISTS', key('backing_up')) == 0 then
    for _, prefix in ipairs(a.prefixes or call('ZRANGE', key('trash'), '-inf', now, 'BYSCORE', 'LIMIT', 0, 100)) do
      due[#due + 1] = may_be_emptied(prefix) and prefix or nil
    end
  end
  return due
end

function op.settle_trash(a)
  if a.again_in then
    call('ZADD', key('trash'), 'XX', now + a.again_in, a.prefix)
  else
    call('ZREM', key('trash'), a.prefix)
  end
end

-- Returns the identity that the store must have. Until the store is known to bear it, a few homes come with it.
function op.store_identity(a)
  if call('EXISTS', key('store')) == 0 then
    write(key('store'), { id = a.id })
  end
  local store = read(key('store'))
  if a.is_borne and store.id == a.id and not store.is_borne then
    store.is_borne = 1
    write(key('store'), store)
  end
  store.homes = {}
  for _, owner in ipairs(store.is_borne and {} or all_owners()) do
    for _, id in ipairs(#store.homes < 20 and call('ZRANGE', key('index', owner, 'jobs'), -3, -1) or {}) do
      table.insert(store.homes, (call('HGET', key('job', id), 'home')))
    end
  end
  return store
end

-- Leases the deliveries that are due: for each owner, as many as bring those in flight up to `a.most`.
function op.take_webhooks(a)
  local taken = {}
  for _, owner in ipairs(all_owners()) do
    local count = a.most - (a.in_flight[owner] or 0)
    for _, name in ipairs(call('ZRANGE', key('webhooks', owner), '-inf', now, 'BYSCORE', 'LIMIT', 0, count)) do
      call('ZADD', key('webhooks', owner), now + a.lease, name)
      taken[#taken + 1] = { name = name, fields = read(key(name)) }
    end
  end
  return taken
end

function op.settle_webhook(a)
  if call('HGET', key(a.name), 'ended') == a.ended then
    call('HSET', key(a.name), 'delivery', a.delivery)
    if a.again_in then
      call('ZADD', key('webhooks', a.owner), now + a.again_in, a.name)
    else
      call('ZREM', key('webhooks', a.owner), a.name)
    end
  end
end

function op.webhook_secret(a)
  call('HSETNX', key('webhook_secrets'), a.account, a.new)
  return call('HGET', key('webhook_secrets'), a.account)
end

function op.report_worker(a)
  for _, id in ipairs(call('ZRANGE', key('workers_until'), '-inf', now, 'BYSCORE')) do
    call('ZREM', key('workers_until'), id)
    call('HDEL', key('workers'), id)
  end
  call('HSET', key('workers'), a.id, a.info)
  call('ZADD', key('workers_until'), now + a.lease, a.id)
end

function op.workers()
  local live = call('ZRANGE', key('workers_until'), '(' .. now, '+inf', 'BYSCORE')
  return #live > 0 and call('HMGET', key('workers'), unpack(live)) or {}
end

function op.metrics()
  local found = read(key('metrics')) or {}
  found.queued = call('ZCARD', key('waiting'))
  found.running = call('ZCARD', key('leases'))
  found.oldest_wait = (now - (call('ZRANGE', key('waiting'), 0, 0, 'WITHSCORES')[2] or now)) / 1000
  return found
end

local result = op[ARGV[1]](cjson.decode(ARGV[2]))
return result and cjson.encode(result)
