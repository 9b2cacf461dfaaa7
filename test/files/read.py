"""Reads all files below a folder with pyarrow, and fails on a data file that is not whole.

Each line of input is a request: a JSON object as Replication::Test::Lake makes it.  For each file,
the answer has "F", its path and its facts; then for each record "R" and the record as JSON.  It
ends with "E", and any error.  Tabs come between.  Values that JSON has no exact form for are
strings in PostgreSQL's notation.
"""

import datetime
import json
import sys
import uuid

import pyarrow as pa
import pyarrow.csv
import pyarrow.fs
import pyarrow.parquet

EPOCH = datetime.datetime(1970, 1, 1)


def file_system(settings):
    if settings["kind"] == "s3":
        return pa.fs.S3FileSystem(
            endpoint_override=settings["address"], scheme="http", region="us-east-1",
            access_key=settings["user"], secret_key=settings["secret"], allow_bucket_creation=True)
    if settings["kind"] == "az":
        return pa.fs.AzureFileSystem(
            settings["user"], account_key=settings["secret"],
            blob_storage_authority=settings["address"], blob_storage_scheme="http",
            dfs_storage_authority=settings["address"], dfs_storage_scheme="http")
    return pa.fs.LocalFileSystem()


def moment(count, largest, unit):
    if abs(count) == largest:
        return "infinity" if count > 0 else "-infinity"
    return (EPOCH + datetime.timedelta(**{unit: count})).isoformat()


def plain(scalar):
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_list(kind):
        return [plain(element) for element in scalar.values]
    if pa.types.is_timestamp(kind):
        return moment(scalar.value, 2**63 - 1, "microseconds")
    if pa.types.is_date(kind):
        return moment(scalar.value, 2**31 - 1, "days").partition("T")[0]
    value = scalar.as_py()
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or isinstance(value, (datetime.time, uuid.UUID)):
        return str(value)
    return value


def records_of(table):
    columns = [[plain(value) for value in column] for column in table.columns]
    return [json.dumps(dict(zip(table.column_names, row)), ensure_ascii=False) for row in zip(*columns)]


def read_parquet(content, settings):
    file = pa.parquet.ParquetFile(pa.BufferReader(content))
    table = file.read()
    table.validate(full=True)
    facts = {
        "types": {field.name: str(field.type) for field in table.schema},
        "compression": file.metadata.row_group(0).column(0).compression,
        "row_groups": file.metadata.num_row_groups,
    }
    return facts, records_of(table)


def read_csv(content, settings):
    options = {
        "read_options": pa.csv.ReadOptions(
            autogenerate_column_names=settings.get("header") == "false", block_size=len(content) + 1),
        "parse_options": pa.csv.ParseOptions(delimiter=settings.get("delimiter", ","), newlines_in_values=True),
    }
    names = pa.csv.read_csv(pa.BufferReader(content), **options).column_names
    as_text = pa.csv.ConvertOptions(
        column_types={name: pa.string() for name in names},
        null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False)
    return {}, records_of(pa.csv.read_csv(pa.BufferReader(content), convert_options=as_text, **options))


def parse(text):
    """Python would also take NaN, which is no JSON."""
    return json.loads(text, parse_constant=int)


def read_jsonl(content, settings):
    """Each record is passed on as it was written, so that no digit is lost here."""
    *lines, rest = content.decode().split("\n")
    assert rest == "" and all(isinstance(parse(line), dict) for line in lines)
    return {}, lines


def read_json(content, settings):
    lines = [line.rstrip(",") for line in content.decode().split("\n")[1:-2]]
    assert parse(content) == [parse(line) for line in lines]
    return {}, lines


READERS = {"parquet": read_parquet, "csv": read_csv, "json": read_json, "jsonl": read_jsonl}


def answer(settings):
    files = file_system(settings)
    root = settings["root"]
    if settings.get("create"):
        files.create_dir(root)
    found = files.get_file_info(pa.fs.FileSelector(root, recursive=True, allow_not_found=True))
    for path in sorted(info.path for info in found if info.is_file):
        facts, records = {}, []
        reader = READERS.get(path.rpartition(".")[2])
        if reader:
            with files.open_input_stream(path, compression=None) as stream:
                facts, records = reader(stream.read(), settings)
        print("F", path[len(root) + 1:], json.dumps(facts), sep="\t")
        sys.stdout.writelines(f"R\t{record}\n" for record in records)


for request in sys.stdin:
    try:
        answer(json.loads(request))
        print("E", flush=True)
    except Exception as error:
        print("E", repr(error), sep="\t", flush=True)
