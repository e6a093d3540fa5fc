-- The calls of driver.Store, which must agree with internal/txstore.
--
-- The reply is { replies, notices, unsettled, header }: an answer or an error for
-- each call; events for the caller's own clients; the calls after which grants
-- are still due; and, if there was a check, what the client should remember.

local DONE, DENIED, GONE = 1, 2, 3

local function needRoom()
  if refusal then
    error(refusal, 0)
  end
end

local function tally(c, change)
  if isLong(c) then
    noteLease(c.lease, change)
  end
end

local function extend(lock, c, lease, ticket)
  tally(c, -1)
  remove(lock, c)
  c.lease, c.ticket, c.expires = lease, ticket, now + lease
  add(lock, c)
  tally(c, 1)
end

local function dismiss(lock, c)
  remove(lock, c)
  tally(c, -1)
  lock.unsettled = not promote(lock)
end

local function read(key)
  return { epoch, call('GET', key) or nil }
end

-- Another tool's key has no ID, so it is known by its content. A short content is
-- the same for every holder, and then the expiry tells them apart.
local function describeForeign(key)
  local kind, expires, content = call('TYPE', key).ok, call('PEXPIRETIME', key), ''
  if kind == 'string' then
    content = call('GETRANGE', key, '0', '1023')
  elseif kind == 'zset' then
    content = table.concat(call('ZRANGE', key, '0', '15'), ' ')
  end
  return { sub(redis.sha1hex(kind .. content .. (#content < 16 and int(expires) or '')), 1, 24), kind, expires }
end

-- How many holders one script may list, so that it stays short. The client asks for the rest.
local MAX_LISTED = 1000
local listable = MAX_LISTED

local function status(lock, maxWaiters)
  local holders = lock.lone and { entry(datedLone(lock)) } or range(lock.queue, 'h', 'i', listable)
  listable = math.max(listable - #holders, 0)
  local waiting, waiters = lock.awaited and call('ZLEXCOUNT', lock.queue, '[w', '(x') or 0, {}
  if maxWaiters * 4 > waiting then -- cheaper to send them all; the client sorts
    waiters = waiting > 0 and range(lock.queue, 'c', 'd', -1) or waiters
  elseif maxWaiters > 0 then
    for i, member in ipairs(range(lock.queue, 'w', 'x', maxWaiters)) do
      waiters[i] = lookup(lock.queue, 'c', sub(member, 18))
    end
  end
  return { micros, pause, waiting, holders, waiters, lock.holders, lock.foreign and describeForeign(lock.key) or nil }
end

-- Returns the token, 0 for a waiter; { token, value } if asked; or { 0, status }.
local function acquire(lock, argument, wait, valueKey)
  local asked = received(argument)
  local c = claimOf(lock, asked.id)
  if not c then
    needRoom()
  end
  local granted = c and c.token > 0 or not c and not lock.awaited and admits(lock, asked.limit)
  local value = granted and valueKey and read(valueKey)
  if c then
    if not c.broken then
      extend(lock, c, c.lease, c.ticket)
    end
  elseif granted or wait then
    c, asked.expires = asked, now + asked.lease
    if granted then
      grant(lock, c)
    else
      c.since, c.arrival = now, nextToken()
      add(lock, c)
    end
    tally(c, 1)
  else
    return { 0, status(lock, 8) }
  end
  return value and { c.token, value } or c.token
end

-- Puts back a holder from before a loss. Where it conflicts, the higher token wins.
local function putBack(lock, c)
  if not fits(lock, c.limit) then
    local rivals = { c, lock.lone }
    for _, member in ipairs(range(lock.queue, 'l', 'm', -1)) do
      rivals[#rivals + 1] = fetch(lock.queue, 'h', sub(member, 12))
    end
    table.sort(rivals, function(a, b) return a.token > b.token end)
    local limit = math.huge
    for place, rival in ipairs(rivals) do
      limit = math.min(limit, rival.limit)
      if place > limit then
        keepOut(rival.id)
        if rival == c then
          return
        end
        dismiss(lock, rival)
        notify(rival.client, rival.id, 0)
      end
    end
  end
  c.since, c.expires = now, now + c.lease
  add(lock, c)
  tally(c, 1)
  if nextToken() < c.token then
    call('HSET', STATE, 'token', int(c.token))
  end
  return c
end

-- Returns the token, negated if the claim is broken (-1 for a waiter); or false.
local function renew(lock, argument, token)
  local asked = received(argument)
  local c = claimOf(lock, asked.id)
  if token > 0 and (not c or c.token == 0) and not lock.foreign and mayReturn(asked.id) then
    if c then -- the server remembers it from before its grant
      dismiss(lock, c)
    end
    asked.token = token
    c = putBack(lock, asked)
  end
  if not c or token > 0 and token ~= c.token then
    return false
  elseif c.broken then
    return -math.max(c.token, 1)
  elseif asked.ticket or not c.ticket then
    extend(lock, c, asked.lease, asked.ticket)
  end
  return c.token
end

local function release(lock, id, wasGranted)
  local c = claimOf(lock, id)
  if c then
    dismiss(lock, c)
  end
  -- A holder that finishes before it has put its claim back has held throughout.
  local unreturned = not c and wasGranted and mayReturn(id) and not lock.foreign and fits(lock, math.huge)
  return (c or unreturned) and DONE or GONE
end

local function write(lock, argument, data, valueKey, receiptKey)
  local id, token, seq, readIn, deleting, releasing = match(argument, '^(%S+) (%d+) (%d+) (%d+) (%d) (%d)')
  local lastToken, lastSeq = match(call('GET', receiptKey) or '0 0', '(%d+) (%d+)')
  local receipt = token .. ' ' .. seq
  token, seq, lastToken, lastSeq = tonumber(token), tonumber(seq), tonumber(lastToken), tonumber(lastSeq)

  local c = claimOf(lock, id)
  local held = c and token > 0 and c.token == token
  local outcome = GONE
  if held and seq <= c.seq or lastToken == token and seq <= lastSeq then
    outcome = DONE
  elseif held and c.limit == 1 and not c.broken and (readIn == '0' or readIn == epoch) then
    call('STRLEN', valueKey) -- fails on a key of another type
    if deleting == '1' then
      call('DEL', valueKey, receiptKey)
    else
      needRoom()
      call('MSET', valueKey, data, receiptKey, receipt)
    end
    outcome, c.seq, lock.changed = DONE, seq, true -- an exclusive holder is always lone
  elseif held or lastToken > 0 and lastToken <= token then
    outcome = DENIED
  end
  if c and releasing == '1' then
    dismiss(lock, c)
  end
  return outcome
end

local function revoke(lock, id, atOnce)
  local c = claimOf(lock, id)
  if not c then
    if not (atOnce and lock.foreign and describeForeign(lock.key)[1] == id) then
      return 0
    end
    call('UNLINK', lock.key)
    lock.foreign = false
    lock.unsettled = not promote(lock)
    return 1
  end
  notify(c.client, id, 0)
  if atOnce then
    keepOut(id)
    dismiss(lock, c)
  else
    remove(lock, c)
    c.broken = true
    add(lock, c)
  end
  return 1
end

local function swap(key, previous, next, keep)
  local journal = call('GET', key) or ''
  if next ~= '' and journal == previous then
    needRoom()
    call('SET', key, next, 'PX', keep)
    journal = next
  end
  return { micros, journal }
end

local unsettled = {}

local function run(i, kind)
  local key, argument = KEYS[2 + i], argumentOf(i)
  local keys, arguments = keysAt[i], argumentsAt[i]
  if kind == 'g' then
    return read(key)
  elseif kind == 'h' then
    return range(KEYS[2 + count + i], argument, 'i', MAX_LISTED)
  elseif kind == 's' then
    return swap(key, argument, ARGV[arguments], ARGV[arguments + 1])
  end

  local lock, reply = open(key, KEYS[2 + count + i]), nil
  local settled = settle(lock)
  close(lock) -- what follows may fail
  lock.changed = false
  if not settled then
    return { err = 'AGAIN the queue is not settled yet' }
  elseif kind == 'r' or kind == 'q' then
    reply = release(lock, match(argument, ' (%S+)'), kind == 'r')
  elseif kind == 'n' then
    reply = renew(lock, argument, tonumber(ARGV[arguments]))
  elseif kind == 'c' then
    reply = write(lock, argument, ARGV[arguments], KEYS[keys], KEYS[keys + 1])
  elseif kind == 'i' then
    reply = status(lock, tonumber(argument))
  elseif kind == 'b' or kind == 'B' then
    reply = revoke(lock, argument, kind == 'B')
  elseif kind == 'f' then
    reply = claimOf(lock, argument) and DONE or GONE
  else
    reply = acquire(lock, argument, kind == 'w' or kind == 'W', (kind == 'T' or kind == 'W') and KEYS[keys])
  end
  close(lock)
  unsettled[#unsettled + 1] = lock.unsettled and i or nil
  return reply
end

local function prepare()
  if epoch and (quickToken or 0) == 0 then
    spareToken = probe('1')
    if not spareToken or spareToken <= tonumber(ARGV[2]) then
      epoch, spareToken = false, nil
    end
  end
  if not epoch then
    check()
    local granting = pause == 0 and not refusal
    if not quickToken then
      quick(granting)
    end
    if granting then
      shortcuts()
    end
  end
end

local function failure(err)
  return type(err) == 'table' and err or { err = err }
end

local ready, obstacle = pcall(prepare)
if not ready and count == 0 then
  return failure(obstacle)
end
for i = 1, count do
  if not replies[i] then
    local ok, reply = ready, obstacle
    if ready then
      ok, reply = pcall(run, i, sub(ARGV[1], 3 + i, 3 + i))
    end
    if ok then
      replies[i] = reply
    else
      replies[i] = failure(reply)
    end
  end
end
local header = ready and state
  and { epoch, state.server, longestLease(), replicas, refusal and 1 or 0, pause, state.noticed, state.pause, micros }
return { replies, notices, unsettled, header or nil }
