// Stands before a mock cluster of one broker, and adds what that lacks: TLS, SASL, topics that exist
// only once they are created, and their settings.
//
// Usage: node front.js BROKER_PORT [CERTIFICATE KEY [CLIENTS_CA]].  Prints its address, and then
// answers each line of input, a JSON object that is merged into `state`, with the state.
'use strict';

const crypto = require('crypto');
const fs = require('fs');
const net = require('net');
const readline = require('readline');
const tls = require('tls');

const [brokerPort, certificate, key, clientsCa] = process.argv.slice(2);
const API = { produce: 0, metadata: 3, handshake: 17, versions: 18, create: 19, configs: 32, authenticate: 36 };
const LARGEST_FRAME = 100 << 20;
const ERROR = { unknownTopic: 3, exists: 36, replicationFactor: 38, login: 58 };

// A topic has partitions (up to the mock's four), replicas and configs.  With a password, it is demanded.
// After a reply that throttles, a connection is not read for that many milliseconds.
const state = { topics: {}, user: null, password: null, throttle: 0 };

const int16 = (n) => Buffer.from([n >> 8, n]);
const int32 = (n) => Buffer.from([n >> 24, n >> 16, n >> 8, n]);
const string = (text) => (text === null ? int16(-1) : [int16(Buffer.byteLength(text)), Buffer.from(text)]);
const array = (items) => [int32(items.length), items];
const join = (...parts) => Buffer.concat(parts.flat(Infinity));

class Cursor {
  constructor(buffer) { this.rest = buffer; }
  take(length) {
    const taken = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return taken;
  }
  int16() { return this.take(2).readInt16BE(); }
  int32() { return this.take(4).readInt32BE(); }
  string() {
    const length = this.int16();
    return length < 0 ? null : this.take(length).toString();
  }
  array(item) { return Array.from({ length: Math.max(this.int32(), 0) }, item); }
}

function onFrames(socket, take) {
  let pending = Buffer.alloc(0);
  socket.on('data', (data) => {
    pending = Buffer.concat([pending, data]);
    while (pending.length >= 4 && pending.length >= 4 + pending.readUInt32BE()) {
      const end = 4 + pending.readUInt32BE();
      take(pending.subarray(4, end));
      pending = pending.subarray(end);
    }
    if (pending.length >= 4 && pending.readUInt32BE() > LARGEST_FRAME) socket.destroy();
  });
}

function send(socket, ...parts) {
  const frame = join(parts);
  socket.write(join(int32(frame.length), frame));
}

function addVersions(reply) {
  if (reply.rest.readInt16BE() !== 0) return reply.rest;
  const added = [[API.handshake, 0, 1], [API.authenticate, 0, 0], [API.create, 0, 4], [API.configs, 0, 0]];
  return [reply.take(2), array([...reply.array(() => reply.take(6)), ...added.map((api) => api.map(int16))]), reply.rest];
}

// Version 2.
function filterMetadata(reply, asksForAll) {
  const brokers = reply.array(() =>
    [reply.take(4), string(reply.string()), reply.take(4) && int32(server.address().port), string(reply.string())]);
  const cluster = [string(reply.string()), reply.take(4) && int32(1)]; // The mock names no controller.
  const ids = () => array(reply.array(() => reply.take(4)));
  const topics = reply.array(() => {
    const [error, name, internal] = [reply.int16(), reply.string(), reply.take(1)];
    const partitions = reply.array(() => [reply.take(10), ids(), ids()]);
    const known = state.topics[name];
    if (!known && asksForAll) return null;
    return [int16(known ? error : ERROR.unknownTopic), string(name), internal,
      array(partitions.slice(0, known ? known.partitions : 0))];
  });
  return [array(brokers), cluster, array(topics.filter(Boolean))];
}

function throttle(reply, client) {
  client.pause();
  setTimeout(() => client.resume(), state.throttle);
  return [reply.rest.subarray(0, -4), int32(state.throttle)];
}

function createTopics(request) {
  return [int32(0), array(request.array(() => {
    const [name, partitions, replicas] = [request.string(), request.int32(), request.int16()];
    request.array(() => request.take(4) && request.array(() => request.take(4)));
    const configs = Object.fromEntries(request.array(() => [request.string(), request.string()]));
    if (state.topics[name]) return [string(name), int16(ERROR.exists), string(null)];
    if (replicas > 3) return [string(name), int16(ERROR.replicationFactor), string('there are only 3 brokers')];
    state.topics[name] = { partitions: partitions < 0 ? 1 : partitions, replicas, configs };
    return [string(name), int16(0), string(null)];
  }))];
}

function describeConfigs(request) {
  return [int32(0), array(request.array(() => {
    const [type, name] = [request.take(1), request.string()];
    request.array(() => request.string());
    const configs = Object.entries(state.topics[name]?.configs ?? {});
    return [int16(0), string(null), type, string(name),
      array(configs.map(([setting, value]) => [string(setting), string(value), Buffer.alloc(3)]))];
  }))];
}

// Each step of a login returns the reply, or null to refuse.
function plain(login, message) {
  login.done = message === `\0${state.user}\0${state.password}`;
  return login.done ? '' : null;
}

function scram(login, message) {
  const hash = login.mechanism === 'SCRAM-SHA-256' ? 'sha256' : 'sha512';
  const hmac = (secret, text) => crypto.createHmac(hash, secret).update(text).digest();
  if (!login.dialogue) {
    const reply = `r=${message.match(/,r=(.*)/)[1]}more,s=${Buffer.from('salt').toString('base64')},i=4096`;
    login.dialogue = `${message.slice('n,,'.length)},${reply}`;
    return message.includes(`n=${state.user},`) ? reply : null;
  }
  const [last, proof] = message.split(',p=');
  const salted = crypto.pbkdf2Sync(state.password, 'salt', 4096, hmac('', '').length, hash);
  const clientKey = hmac(salted, 'Client Key');
  const signature = hmac(crypto.createHash(hash).update(clientKey).digest(), `${login.dialogue},${last}`);
  login.done = Buffer.from(proof, 'base64').equals(clientKey.map((byte, i) => byte ^ signature[i]));
  return login.done ? `v=${hmac(hmac(salted, 'Server Key'), `${login.dialogue},${last}`).toString('base64')}` : null;
}

// A refusal repeats what was sent, as a careless broker might.
function authenticate(request, login) {
  const message = request.take(request.int32()).toString();
  const reply = (login.mechanism === 'PLAIN' ? plain : scram)(login, message);
  if (reply === null) return [int16(ERROR.login), string(`invalid credentials ${message.replaceAll('\0', ' ')}`), int32(0)];
  return [int16(0), string(null), int32(reply.length), Buffer.from(reply)];
}

function handshake(request, login) {
  login.mechanism = request.string();
  return [int16(0), array([string(login.mechanism)])];
}

const answers = {
  [API.handshake]: handshake, [API.authenticate]: authenticate, [API.create]: createTopics, [API.configs]: describeConfigs,
};

function serve(client) {
  const broker = net.connect({ port: Number(brokerPort), host: '127.0.0.1', noDelay: true });
  const login = {};
  const editors = new Map();
  client.setNoDelay();
  for (const [one, other] of [[client, broker], [broker, client]]) one.on('error', () => {}).on('close', () => other.destroy());

  onFrames(client, (frame) => {
    const request = new Cursor(frame);
    const [api, , id] = [request.int16(), request.int16(), request.int32(), request.string()];
    if (state.password && !login.done && ![API.versions, API.handshake, API.authenticate].includes(api)) return client.destroy();
    if (answers[api]) return send(client, int32(id), answers[api](request, login));
    if (api === API.versions) editors.set(id, addVersions);
    if (api === API.metadata) editors.set(id, (reply) => filterMetadata(reply, request.int32() < 0));
    if (api === API.produce && state.throttle) editors.set(id, (reply) => throttle(reply, client));
    return send(broker, frame);
  });
  onFrames(broker, (frame) => {
    const reply = new Cursor(frame);
    const id = reply.int32();
    send(client, int32(id), editors.has(id) ? editors.get(id)(reply) : reply.rest);
    editors.delete(id);
  });
}

const server = certificate === undefined ? net.createServer(serve) : tls.createServer({
  cert: fs.readFileSync(certificate),
  key: fs.readFileSync(key),
  ...(clientsCa && { ca: fs.readFileSync(clientsCa), requestCert: true }),
}, serve);

server.listen(0, '127.0.0.1', () => console.log(`127.0.0.1:${server.address().port}`));
readline.createInterface({ input: process.stdin })
  .on('line', (line) => console.log(JSON.stringify(Object.assign(state, JSON.parse(line)))))
  .on('close', () => process.exit());
