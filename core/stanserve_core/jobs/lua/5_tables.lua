-- Data sets. One has ended as soon as it is made, so its retention counts from then. No job needs it, since each
-- keeps its own copy of the columns that it uses.

function op.create_dataset(a)
  local made, record = a.made, key('dataset', a.made.id)
  local earlier = a.key and op.find_earlier_request(a)
  if earlier or not may_store(a.owner, a.stored) then
    throw_away(made.home)
    return earlier and { earlier = earlier } or { no_storage = true }
  end
  call('ZREM', key('trash'), made.home)
  remember_request(a, made)
  write(record, made)
  write(record, { version = a.version, owner = a.owner, created = now })
  local number = call('INCR', key('numbers'))
  for _, index in ipairs(cjson.decode(made.indexes)) do
    call('ZADD', key('index', a.owner, index), number, made.id)
  end
  count_stored('dataset', { id = made.id, owner = a.owner }, a.stored)
  end_record('dataset', made.id, a.owner)
  return { made = read(record) }
end

local function delete_dataset(dataset)
  for _, index in ipairs(cjson.decode(dataset.indexes)) do
    call('ZREM', key('index', dataset.owner, index), dataset.id)
  end
  remove_record('dataset', dataset)
  throw_away(dataset.home)
  return true
end

function op.delete_dataset(a)
  local dataset = owned('dataset', a)
  return dataset and delete_dataset(dataset)
end
