-- Whose turn it is. Accounts share the slots by the core-seconds that they have used lately, and so do
-- the lanes of one account. An account is an owner, with any keys' owners that it has adopted.

local HALF_LIFE_MS = 5000
local MOST_TICKETS_SEEN = 300
-- A running job makes room for one that has waited this long, and has used less than this share of its own.
local PATIENCE_MS, UNFAIR_SHARE = 1000, 0.67
-- One account's long jobs take turns this often.
local LONG_TURN_MS = 60000

local function account_of(owner)
  return call('HGET', key('adopted'), owner) or owner
end

-- The sum of `count(owner)` over an account's owners.
local function total(account, count)
  local sum = count(account)
  for _, owner in ipairs(call('SMEMBERS', key('adopted_by', account))) do
    sum = sum + count(owner)
  end
  return sum
end

local function recent(name)
  local seconds, at = (call('HGET', key('recent'), name) or '0 0'):match('(%S+) (%S+)')
  return seconds * 0.5 ^ ((now - at) / HALF_LIFE_MS)
end

local function add_recent(job, seconds)
  for _, name in ipairs({ account_of(job.owner), job.lane }) do
    call('HSET', key('recent'), name, string.format('%.6f %d', recent(name) + seconds, now))
  end
end

-- `seconds` are the attempt's so far, so a call that is repeated adds nothing.
local function charge(job, seconds)
  local added = seconds - (job.charged or 0)
  if added > 0 then
    call('HSET', key('job', job.id), 'charged', seconds)
    call('HINCRBYFLOAT', key('core_seconds'), job.owner, string.format('%.6f', added))
    add_recent(job, added)
  end
end

-- How many slots each of an account's jobs may use if `more` are started, or nothing if it has no limit.
local function allowance(account, more)
  local most = call('HGET', key('max_slots'), account)
  return most and math.floor(most / math.max(1, more + total(account, function(owner)
    return call('ZCARD', key('index', owner, 'status', 'running'))
  end))) or nil
end

-- The tickets of an account that is at its limit wait aside, until one of its jobs stops running.
local function unpark(account)
  for _, id in ipairs(call('SMEMBERS', key('parked', account))) do
    if call('EXISTS', RQ.job .. id) == 1 then
      call('LREM', RQ.queue, 0, id)
      call('LPUSH', RQ.queue, id)
    end
  end
  call('DEL', key('parked', account))
end

local function standing(id)
  local owner, lane = unpack(call('HMGET', key('job', id), 'owner', 'lane'))
  local account = account_of(owner or '')
  return { id = id, account = account, lane = lane or '', used = recent(account), lane_used = recent(lane or '') }
end

local function put_first(id)
  if call('LINDEX', RQ.queue, 0) ~= id and call('LREM', RQ.queue, 1, id) == 1 then
    call('LPUSH', RQ.queue, id)
  end
end

local function order_tickets()
  if call('LLEN', RQ.queue) < 2 then
    return
  end
  local best
  for _, id in ipairs(call('LRANGE', RQ.queue, 0, MOST_TICKETS_SEEN)) do
    local each = standing(id)
    if not best or each.used < best.used or (each.account == best.account and each.lane_used < best.lane_used) then
      best = each
    end
  end
  put_first(best.id)
end

local function deserves_slot(waiting, running, job)
  if waiting.account ~= running.account then
    return waiting.used < UNFAIR_SHARE * running.used and allowance(waiting.account, 1) ~= 0
  elseif waiting.lane ~= running.lane then
    return waiting.lane:sub(-7) == ':single' or waiting.lane_used < UNFAIR_SHARE * running.lane_used
  end
  return not job.batch and now - job.resumed > LONG_TURN_MS
end

-- The lane that a running job should pause for, if any. Only one job at a time makes room for a lane.
local function lane_to_make_room_for(job)
  local running, ids = standing(job.id), call('LRANGE', RQ.queue, 0, MOST_TICKETS_SEEN)
  for _, id in ipairs(call('SMEMBERS', key('parked', running.account))) do
    ids[#ids + 1] = id
  end
  for _, id in ipairs(ids) do
    local waiting = now - (call('ZSCORE', key('waiting'), id) or now) > PATIENCE_MS and standing(id)
    if waiting and deserves_slot(waiting, running, job) then
      if call('SET', key('room_made', waiting.lane), job.id, 'NX', 'PX', 1500) then
        return waiting.lane
      end
    end
  end
end

-- Every owner that has ever queued a job.
local function all_owners()
  return call('HKEYS', key('waiting_by_owner'))
end

-- The owner under which a named account files its work. A name that was given up in a renaming gets a new
-- one. accounts/directory.py has the same rule.
local function owner_of_name(name)
  local owner, number = '@' .. name, 1
  while call('HEXISTS', key('adopted'), owner) == 1 do
    number = number + 1
    owner = '@' .. name .. '#' .. number
  end
  return owner
end

local function adopt(account, owner)
  local owners = call('SMEMBERS', key('adopted_by', owner))
  call('DEL', key('adopted_by', owner))
  table.insert(owners, owner)
  for _, each in ipairs(owners) do
    call('HSET', key('adopted'), each, account)
    call('SADD', key('adopted_by', account), each)
  end
end

-- An account whose name has gone, and whose keys that are left all belong to one other, has been renamed.
-- `holders` gives the account of each key, and `present` has every account of the file.
local function follow_renamings(holders, present)
  local heirs = {}
  for digest, earlier in pairs(read(key('key_holders')) or {}) do
    local holder = holders[digest]
    if present[earlier] or account_of(earlier) ~= earlier then
      call('HDEL', key('key_holders'), digest)
    elseif holder then
      heirs[earlier] = (heirs[earlier] == nil or heirs[earlier] == holder) and holder
    end
  end
  for earlier, heir in pairs(heirs) do
    local secret = heir and call('HGET', key('webhook_secrets'), earlier)
    if secret then
      call('HSETNX', key('webhook_secrets'), heir, secret)
    end
    if heir then
      adopt(heir, earlier)
    end
  end
  for digest, holder in pairs(holders) do
    call('HSET', key('key_holders'), digest, holder)
  end
end

function op.adopted()
  return read(key('adopted')) or {}
end

-- Sets the accounts' limits, and has each adopt the work of its keys. Returns who has adopted whom.
function op.set_accounts(a)
  local holders, present = {}, {}
  for _, account in ipairs(call('HKEYS', key('max_slots'))) do
    unpark(account)
  end
  call('DEL', key('max_slots'))
  call('DEL', key('max_storage'))
  for name, terms in pairs(a.accounts) do
    local account = owner_of_name(name)
    present[account] = true
    for limit, most in pairs(terms.limits) do
      call('HSET', key(limit), account, most)
    end
    for _, owner in ipairs(terms.keys) do
      holders[owner] = account
      if call('HEXISTS', key('waiting_by_owner'), owner) == 1 and account_of(owner) == owner then
        adopt(account, owner)
      end
    end
  end
  follow_renamings(holders, present)
  return op.adopted()
end

function op.owners()
  return all_owners()
end

-- For work that the API does itself.
function op.charge_request(a)
  call('HINCRBYFLOAT', key('core_seconds'), a.owner, string.format('%.6f', a.seconds))
end

function op.usage(a)
  local found = {}
  for _, owner in ipairs(a.owners) do
    found[owner] = {
      core_seconds = tonumber(call('HGET', key('core_seconds'), owner) or 0),
      storage = tonumber(call('HGET', key('storage'), owner) or 0),
      queued = tonumber(call('HGET', key('waiting_by_owner'), owner) or 0),
      running = call('ZCARD', key('index', owner, 'status', 'running')),
    }
  end
  return found
end

-- The bytes that an owner's account may still store, or nothing if it has no limit.
local function storage_left(owner)
  local account = account_of(owner)
  local most = call('HGET', key('max_storage'), account)
  return most and most - total(account, function(each)
    return tonumber(call('HGET', key('storage'), each) or 0)
  end) or nil
end

local function may_store(owner, bytes)
  return bytes <= 0 or bytes <= (storage_left(owner) or bytes)
end
