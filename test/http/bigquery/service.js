// The part of BigQuery's REST API, version 2, and of Google's token endpoint that the sink uses.
// It was written from their reference, and refuses whatever it does not know.
'use strict';
const crypto = require('crypto');
const { rowFault, schemaFault } = require('./values');

const PROJECT = 'my-project';
const EMAIL = `flow@${PROJECT}.example`;
const PAGE_SIZE = 1;
const keys = crypto.generateKeyPairSync('rsa', { modulusLength: 2048 });

const state = {
	tokenSeconds: 3600,
	tokens: new Map(), // to their ends
	datasets: new Map(), // to their locations
	tables: new Map(),
	jobs: new Map(),
	fate: () => ({}), // of a new job: it may "fail" with a reason, be "held", and be "unlisted"
};

class Refusal {
	constructor(status, reason, message) {
		Object.assign(this, { status, reason, message });
	}

	get body() {
		const { status: code, reason, message } = this;
		return { error: { code, message, errors: [{ domain: 'global', reason, message }] } };
	}
}

function insist(condition, message, status = 400, reason = 'invalid') {
	if (!condition) throw new Refusal(status, reason, message);
}

function only(object, ...names) {
	for (const name of Object.keys(object)) insist(names.includes(name), `Unknown name "${name}"`);
	return object;
}

const found = (value, what) => (insist(value, `Not found: ${what}`, 404, 'notFound'), value);
const insistIsNew = (map, key) => insist(!map.has(key), `Already Exists: ${key}`, 409, 'duplicate');
const utf8 = (bytes) => new TextDecoder('utf-8', { fatal: true }).decode(bytes);

function json({ headers, body }) {
	insist(/^application\/json\b/.test(headers['content-type']), 'Not JSON');
	return JSON.parse(utf8(body));
}

function grantToken({ headers, body, url }) {
	const form = new URLSearchParams(body.toString());
	const [head, claims, signature] = form.get('assertion').split('.');
	const [{ alg }, { iss, aud, scope, iat, exp }] = [head, claims].map((part) => JSON.parse(Buffer.from(part, 'base64url')));
	const checks = {
		'form': headers['content-type'] === 'application/x-www-form-urlencoded',
		'grant type': form.get('grant_type') === 'urn:ietf:params:oauth:grant-type:jwt-bearer',
		'encoding': /^[\w.-]+$/.test(form.get('assertion')),
		'JWT Signature':
			alg === 'RS256' && crypto.verify('sha256', Buffer.from(`${head}.${claims}`), keys.publicKey, Buffer.from(signature, 'base64url')),
		'claims': iss === EMAIL && aud === url.href && scope === 'https://www.googleapis.com/auth/bigquery',
		'timeframe': Math.abs(iat - Date.now() / 1000) < 300 && exp > iat && exp - iat <= 3600,
	};
	const failed = Object.keys(checks).find((name) => !checks[name]);
	if (failed) return { status: 400, body: { error: 'invalid_grant', error_description: `Invalid ${failed}.` } };

	const token = `secret-${crypto.randomUUID()}`;
	state.tokens.set(`Bearer ${token}`, Date.now() + state.tokenSeconds * 1000);
	return { status: 200, body: { access_token: token, token_type: 'Bearer', expires_in: state.tokenSeconds } };
}

function tableAt({ projectId, datasetId, tableId }) {
	insist(projectId === PROJECT, 'Another project');
	return found(state.tables.get(`${datasetId}.${tableId}`), `Table ${datasetId}.${tableId}`);
}

const describe = ({ rows, ...table }) => ({ ...table, numRows: String(rows.length) });

function insertDataset(resource) {
	const { datasetReference, location = 'US' } = only(resource, 'datasetReference', 'location');
	insist(/^\w{1,1024}$/.test(datasetReference.datasetId), 'Invalid dataset ID');
	insistIsNew(state.datasets, datasetReference.datasetId);
	state.datasets.set(datasetReference.datasetId, location);
	return { datasetReference, location };
}

function insertTable(dataset, resource) {
	const { tableReference, schema } = only(resource, 'tableReference', 'schema');
	const location = found(state.datasets.get(dataset), `Dataset ${dataset}`);
	const name = `${dataset}.${tableReference.tableId}`;
	insist(tableReference.datasetId === dataset && /^[\w-]{1,1024}$/.test(tableReference.tableId), 'Invalid table ID');
	insist(!schemaFault(schema.fields), schemaFault(schema.fields));
	insistIsNew(state.tables, name);
	state.tables.set(name, { ...resource, type: 'TABLE', location, labels: {}, etag: crypto.randomUUID(), rows: [] });
	return describe(state.tables.get(name));
}

function patchTable(table, request) {
	const { schema = table.schema, labels = {} } = only(json(request), 'schema', 'labels');
	const fault = schemaFault(schema.fields, table.schema.fields);
	insist((request.headers['if-match'] ?? table.etag) === table.etag, 'Precondition check failed.', 412, 'conditionNotMet');
	insist(!fault, fault);
	for (const [key, value] of Object.entries(labels))
		insist(/^[a-z][a-z0-9_-]{0,62}$/.test(key) && /^[a-z0-9_-]{0,63}$/.test(value), 'Invalid label');
	Object.assign(table, { schema, labels: { ...table.labels, ...labels }, etag: crypto.randomUUID() });
	return describe(table);
}

// These return the table that a job works on, and the work.

function planLoad(load, data) {
	only(load, 'destinationTable', 'sourceFormat', 'createDisposition', 'writeDisposition');
	insist(load.sourceFormat === 'NEWLINE_DELIMITED_JSON' && data, 'Nothing to load');
	insist(load.createDisposition === 'CREATE_NEVER' && load.writeDisposition === 'WRITE_APPEND', 'Not an append');
	const append = (table) => {
		const rows = data.replace(/\n$/, '').split('\n').map((line) => JSON.parse(line));
		for (const fault of rows.map((row) => rowFault(row, table.schema.fields))) insist(!fault, fault);
		table.rows = table.rows.concat(rows);
	};
	return [load.destinationTable, append];
}

function planQuery(query) {
	const [, projectId, datasetId, tableId, times] =
		/^DELETE FROM `([\w-]+)\.(\w+)\.([\w-]+)` WHERE __operation_type = 'L' AND UNIX_MICROS\(__timestamp\) IN \(([\d, ]+)\)$/.exec(query.query) ?? [];
	insist(times && only(query, 'query', 'useLegacySql').useLegacySql === false, 'Syntax error', 400, 'invalidQuery');
	const micros = (time) => Date.parse(time.replace(/\.\d+/, '')) / 1000 + (/\.(\d+)/.exec(time)?.[1] ?? '').padEnd(6, '0');
	const remove = (table) => {
		table.rows = table.rows.filter((row) => row.__operation_type !== 'L' || !times.split(', ').includes(micros(row.__timestamp)));
	};
	return [{ projectId, datasetId, tableId }, remove];
}

function runJob(job, reference, work) {
	try {
		insist(!job.fail, 'As the test ordered.', 0, job.fail);
		const table = tableAt(reference);
		found(table.location === job.jobReference.location, `Dataset in location ${job.jobReference.location}`);
		work(table);
		table.etag = crypto.randomUUID();
		job.status = { state: 'DONE' };
	} catch ({ reason = 'invalid', message }) {
		const errorResult = { reason, message: 'Error while reading data.' };
		job.status = { state: 'DONE', errorResult, errors: [errorResult, { reason, message }] };
	}
	job.statistics = { endTime: String(Date.now()) };
}

const describeJob = ({ jobReference, status, statistics }) => ({ jobReference, status, statistics });

function insertJob(resource, data) {
	const { load, query } = only(only(resource, 'jobReference', 'configuration').configuration, 'load', 'query');
	const jobReference = { location: 'US', ...only(resource.jobReference, 'projectId', 'jobId', 'location') };
	const key = `${jobReference.location}.${jobReference.jobId}`;
	insist(jobReference.projectId === PROJECT && /^[\w-]{1,1024}$/.test(jobReference.jobId), 'Invalid job ID');
	insistIsNew(state.jobs, key);

	const [reference, work] = load ? planLoad(load, data) : planQuery(query);
	const job = { jobReference, table: `${reference.datasetId}.${reference.tableId}`, status: { state: 'RUNNING' } };
	Object.assign(job, load && state.fate(), { run: () => runJob(job, reference, work) });
	state.jobs.set(key, job);
	if (!job.held) setImmediate(job.run);
	return describeJob(job);
}

function uploadJob({ headers, body, url }) {
	const [, boundary] = /^multipart\/related; boundary=(\w+)$/.exec(headers['content-type']) ?? [];
	const [start, ...parts] = `\r\n${utf8(body)}`.split(`\r\n--${boundary}`);
	insist(url.search === '?uploadType=multipart' && start === '' && parts.length === 3 && parts[2] === '--\r\n', 'Bad upload');
	insist(parts[0].startsWith('\r\nContent-Type: application/json'), 'The metadata must come first');
	const [resource, data] = parts.map((part) => part.slice(part.indexOf('\r\n\r\n') + 4));
	return insertJob(JSON.parse(resource), data);
}

// The account has other work under way, which fills the first page.
function listJobs(query) {
	insist(query.getAll('stateFilter').sort().join() === 'pending,running', 'The list of all jobs is endless');
	const running = [...state.jobs.values()].filter((job) => job.status.state !== 'DONE' && !job.unlisted);
	const jobs = [{ jobReference: { jobId: 'theirs' } }, ...running.map(describeJob)];
	const start = Number((query.get('pageToken') ?? '+0').slice(1));
	const end = start + PAGE_SIZE;
	return { jobs: jobs.slice(start, end), nextPageToken: end < jobs.length ? `+${end}` : undefined };
}

const named = (datasetId, tableId) => tableAt({ projectId: PROJECT, datasetId, tableId });

const ROUTES = [
	[/^GET datasets\/(\w+)$/, (_, name) => ({ location: found(state.datasets.get(name), `Dataset ${name}`) })],
	[/^POST datasets$/, (request) => insertDataset(json(request))],
	[/^POST datasets\/(\w+)\/tables$/, (request, dataset) => insertTable(dataset, json(request))],
	[/^GET datasets\/(\w+)\/tables\/([\w-]+)$/, (_, ...name) => describe(named(...name))],
	[/^PATCH datasets\/(\w+)\/tables\/([\w-]+)$/, (request, ...name) => patchTable(named(...name), request)],
	[/^POST upload\/jobs$/, uploadJob],
	[/^POST jobs$/, (request) => insertJob(json(request))],
	[/^GET jobs$/, ({ url }) => listJobs(url.searchParams)],
	[/^GET jobs\/([\w-]+)$/, ({ url }, id) => describeJob(found(state.jobs.get(`${url.searchParams.get('location') ?? 'US'}.${id}`), `Job ${id}`))],
];

// "line" is the method and the path, without the version and the project.
function serve(request) {
	try {
		if (request.line === 'POST token') return grantToken(request);
		insist(state.tokens.get(request.headers.authorization) > Date.now(), 'Invalid Credentials', 401, 'authError');
		const [pattern, action] = found(ROUTES.find(([one]) => one.test(request.line)), request.line);
		return { status: 200, body: action(request, ...pattern.exec(request.line).slice(1)) };
	} catch (error) {
		return error instanceof Refusal ? error : new Refusal(400, 'invalid', error.message);
	}
}

module.exports = { EMAIL, PROJECT, Refusal, keys, serve, state };
