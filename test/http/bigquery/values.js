// What BigQuery accepts as a schema, and as a line of a load job.  Where it would quietly round or
// drop something, this refuses.
'use strict';

const RESERVED = /^(_TABLE_|_FILE_|_PARTITION|_ROW_TIMESTAMP|__ROOT__|_COLIDENTIFIER|_CHANGE_(TYPE|TIMESTAMP|SEQUENCE_NUMBER))/i;
const DAY = '(?!0000)\\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\\d|3[01])';
const CLOCK = '([01]\\d|2[0-3]):[0-5]\\d:[0-5]\\d(\\.\\d{1,6})?';

const matching = (pattern) => {
	const whole = new RegExp(`^(?:${pattern})$`);
	return (value) => typeof value === 'string' && whole.test(value);
};

const decimal = (scale, least, most) => (value) => {
	const [, whole, places = ''] = (typeof value === 'string' && /^(-?\d+)(?:\.(\d+))?$/.exec(value)) || [];
	if (whole === undefined || places.length > scale) return false;
	const units = BigInt(whole + places.padEnd(scale, '0'));
	return units >= least && units <= most;
};

const isInt64 = decimal(0, -(2n ** 63n), 2n ** 63n - 1n);

const TYPES = {
	STRING: (value) => typeof value === 'string',
	BYTES: (value) => typeof value === 'string' && Buffer.from(value, 'base64').toString('base64') === value,
	BOOLEAN: (value) => typeof value === 'boolean',
	INTEGER: (value) => Number.isSafeInteger(value) || isInt64(value),
	FLOAT: (value) => typeof value === 'number' || ['NaN', 'Infinity', '-Infinity'].includes(value),
	NUMERIC: decimal(9, 1n - 10n ** 38n, 10n ** 38n - 1n),
	BIGNUMERIC: decimal(38, -(2n ** 255n), 2n ** 255n - 1n),
	DATE: matching(DAY),
	TIME: matching(CLOCK),
	DATETIME: matching(`${DAY}[T ]${CLOCK}`),
	TIMESTAMP: matching(`${DAY}[T ]${CLOCK}(Z|[+-]\\d\\d:\\d\\d)?`),
};

// These return what is wrong, or nothing.

function schemaFault(fields, before = []) {
	const names = new Set();
	for (const { name, type, mode = 'NULLABLE' } of fields) {
		if (!/^[A-Za-z_]\w{0,299}$/.test(name) || RESERVED.test(name)) return `Invalid field name "${name}".`;
		if (names.has(name.toLowerCase())) return `Field ${name} already exists in schema`;
		if (!TYPES[type] || !['NULLABLE', 'REQUIRED', 'REPEATED'].includes(mode)) return `Invalid type of ${name}`;
		names.add(name.toLowerCase());
	}
	const changed = before.find((old, i) => JSON.stringify(old) !== JSON.stringify(fields[i]));
	return changed && `Provided Schema does not match Table. Field ${changed.name} is changed or missing`;
}

function rowFault(row, fields) {
	for (const [name, value] of Object.entries(row)) {
		const field = fields.find((one) => one.name === name);
		if (!field) return `No such field: ${name}.`;
		const fits =
			field.mode === 'REPEATED'
				? Array.isArray(value) && value.every(TYPES[field.type])
				: value === null || TYPES[field.type](value);
		if (!fits) return `Could not convert value ${JSON.stringify(value)} to ${field.type}. Field: ${name}`;
	}
	return undefined;
}

// Reads a row as the manual tells users to, into a flat record in PostgreSQL's notation.
function asRecord(row, fields) {
	const record = Object.create(null);
	for (const { name, type, description } of fields) {
		const plain = (value) => {
			if (type === 'BYTES') return `\\x${Buffer.from(value, 'base64').toString('hex')}`;
			return Object.is(value, -0) ? '-0' : value;
		};
		const value = row[name] ?? null;
		const isNull = value === null || (value.length === 0 && Array.isArray(value) && !row.__empty_arrays.includes(name));
		if (name !== '__empty_arrays' && !isNull)
			record[description ?? name] = Array.isArray(value) ? value.map(plain) : plain(value);
	}
	return record;
}

module.exports = { asRecord, rowFault, schemaFault };
