// Serves service.js on loopback, and takes a test's orders.
//
// A fault meets the requests whose line matches "on", once "skip" of them have passed, and does so
// "times" times.  It is a "status" with a "reason" or a "body", a "cut" of the link, or a "hang".
// With "forward", the service gets the request first.  A fate meets load jobs in the same way.
'use strict';
const crypto = require('crypto');
const http = require('http');
const { EMAIL, PROJECT, Refusal, keys, serve, state } = require('./service');
const { asRecord } = require('./values');

class Plan {
	constructor(order) {
		Object.assign(this, { skip: 0, times: Infinity, struck: 0 }, order);
	}

	strikes() {
		if (this.skip-- > 0 || this.struck >= this.times) return false;
		return ++this.struck > 0;
	}
}

let fault = new Plan({});
const requests = [];
const heldJobs = () => [...state.jobs.values()].filter((job) => job.held);
const newKey = (type) => crypto.generateKeyPairSync(type, { modulusLength: 1024, namedCurve: 'P-256' });

const orders = {
	key: ({ other }) => ({
		type: 'service_account',
		project_id: 'not-this-one',
		private_key_id: 'first',
		private_key: (other ? newKey(other) : keys).privateKey.export({ type: 'pkcs8', format: 'pem' }),
		client_email: EMAIL,
		token_uri: `http://127.0.0.1:${server.address().port}/not-this-one`,
	}),
	fault: (order) => void (fault = new Plan(order)),
	struck: () => fault.struck,
	fate(order) {
		const plan = new Plan(order);
		state.fate = () => (plan.strikes() ? { fail: plan.fail, held: plan.held, unlisted: plan.unlisted } : {});
	},
	held: () => heldJobs().length,
	release({ unlisted = false }) {
		for (const job of heldJobs().filter((one) => Boolean(one.unlisted) === Boolean(unlisted))) {
			job.held = false;
			job.run();
		}
	},
	tokens({ seconds }) {
		state.tokenSeconds = seconds;
		state.tokens.clear();
	},
	requests: () => requests.splice(0),
	jobs: ({ table }) =>
		[...state.jobs.values()]
			.filter((job) => job.table === table)
			.map(({ jobReference, status }) => ({ id: jobReference.jobId, outcome: status.errorResult?.reason ?? status.state })),
	tables: () => [...state.tables.keys()].sort(),
	table: ({ name }) => ({ ...state.tables.get(name), rows: undefined }),
	records({ name }) {
		const { rows, schema } = state.tables.get(name);
		return rows.map((row) => JSON.stringify(asRecord(row, schema.fields)));
	},
	// What other people do.
	create({ name, fields, ...rest }) {
		const [dataset, tableId] = name.split('.');
		state.datasets.set(dataset, 'asia-east1');
		state.tables.set(name, { tableReference: { tableId }, type: 'TABLE', location: 'asia-east1', schema: { fields }, rows: [], ...rest });
	},
	append: ({ name, row }) => void state.tables.get(name).rows.push(row),
	drop: ({ name }) => void state.tables.delete(name),
};

function answer(response, { status, body }) {
	response.writeHead(status, { 'Content-Type': 'application/json; charset=UTF-8' });
	response.end(typeof body === 'string' ? body : JSON.stringify(body ?? null));
}

// A refusal repeats the secret that it was sent, if the test asks for an "echo".
function strike(request, response) {
	if (fault.forward) serve(request);
	if (fault.cut) response.destroy();
	if (fault.cut || fault.hang) return;
	const message = fault.echo ? `${request.headers.authorization} ${request.line === 'POST token' && request.body}` : 'As the test ordered.';
	const usual = request.line === 'POST token' ? { error: fault.reason, error_description: message } : new Refusal(fault.status, fault.reason, message).body;
	answer(response, { status: fault.status, body: fault.body ?? usual });
}

async function handle(incoming, response) {
	const body = Buffer.concat(await incoming.toArray());
	const url = new URL(incoming.url, `http://${incoming.headers.host}`);
	if (url.pathname.startsWith('/mock/')) return answer(response, { status: 200, body: orders[url.pathname.slice(6)](JSON.parse(body)) });

	const line = `${incoming.method} ${url.pathname.replace(`/bigquery/v2/projects/${PROJECT}/`, '/').slice(1)}`;
	const request = { line, url, body, headers: incoming.headers };
	if (fault.on && new RegExp(fault.on).test(line) && fault.strikes()) return strike(request, response);
	const reply = serve(request);
	requests.push(`${line} ${reply.status}`);
	return answer(response, reply);
}

const server = http.createServer((incoming, response) => handle(incoming, response).catch(() => response.destroy()));
server.listen(0, '127.0.0.1', () => console.log(`ports ${server.address().port}`));
process.stdin.on('end', () => process.exit()).resume();
