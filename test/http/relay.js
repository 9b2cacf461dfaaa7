// Stands between the extension and an object store, and makes the faults that a test orders.
//
// Usage: relay.js HOST:PORT [CERTIFICATE KEY].  A fault meets requests of its "method" once "skip"
// of them have passed, and does so "times" times.  It is a "status" with a "body", a "cut" of the
// link, a "hang", or a flipped bit ("garble").  With "forward", the store gets the request first.
'use strict';
const fs = require('fs');
const http = require('http');
const https = require('https');

const [host, port] = process.argv[2].split(':');
const [cert, key] = process.argv.slice(3).map((file) => fs.readFileSync(file));
let fault = {};
let struck = 0;
const requests = [];

const orders = {
	fault(order) {
		fault = { skip: 0, times: Infinity, ...order };
		struck = 0;
	},
	struck: () => struck,
	requests: () => requests.splice(0),
};

function forward(request, body) {
	const { method, url: path, headers } = request;
	return new Promise((done, fail) => {
		const ask = http.request({ host, port, method, path, headers, agent: false }, async (reply) => {
			done({ status: reply.statusCode, headers: reply.headers, body: Buffer.concat(await reply.toArray()) });
		});
		ask.on('error', fail).end(body);
	});
}

async function answer(request, response) {
	const body = Buffer.concat(await request.toArray());
	const order = request.url.match(/^\/mock\/(\w+)$/);
	if (order) return response.end(JSON.stringify(orders[order[1]](JSON.parse(body)) ?? null));

	requests.push(`${request.method} ${request.url}`);
	const strikes = request.method === fault.method && fault.skip-- <= 0 && fault.times-- > 0;
	const { status, body: text, cut, hang, forward: forwards, garble } = strikes ? fault : {};
	if (garble) body[body.length >> 1] ^= 1;
	const reply = !strikes || forwards || garble ? await forward(request, body) : {};
	struck += strikes;
	if (cut) response.destroy();
	else if (!hang) response.writeHead(status ?? reply.status, reply.headers).end(text ?? reply.body);
}

const serve = (request, response) => answer(request, response).catch(() => response.destroy());
const servers = [http.createServer(serve), http.createServer(serve), https.createServer({ cert, key }, serve)];
const listen = (server) => new Promise((done) => server.listen(0, '127.0.0.1', () => done(server.address().port)));
Promise.all(servers.map(listen)).then((ports) => console.log(`ports ${ports.join(' ')}`));
process.stdin.on('end', () => process.exit()).resume();
