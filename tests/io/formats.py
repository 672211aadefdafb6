"""Writes rows in each format that the parser reads."""

import io
import json
import struct
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xlwt

from tests.schema.tables import as_csv


def as_parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def as_arrow(table, open_writer=pa.ipc.new_file, compression=None):
    sink, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression=compression)
    with open_writer(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def workbook_of(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, grid in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in grid:
            sheet.append(list(row))
    return workbook


def saved(workbook):
    sink = io.BytesIO()
    workbook.save(sink)
    return sink.getvalue()


def as_xls(grid):
    workbook, sink = xlwt.Workbook(), io.BytesIO()
    sheet = workbook.add_sheet("Data")
    for row, cells in enumerate(grid):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    workbook.save(sink)
    return sink.getvalue()


def as_ods(grid):
    pd.DataFrame(grid[1:], columns=grid[0]).to_excel(
        sink := io.BytesIO(), engine="odf", index=False
    )
    return sink.getvalue()


def as_xlsb(grid):
    """The fewest records of the binary format that hold a sheet of text and numbers."""

    def record(kind, body=b""):
        def varint(number):
            return bytes([number & 127 | 128, number >> 7] if number > 127 else [number])

        return varint(kind) + varint(len(body)) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    cells = b""
    for row, values in enumerate(grid):
        cells += record(0x00, struct.pack("<I", row) + bytes(13))
        for column, value in enumerate(values):
            place = struct.pack("<II", column, 0)
            if isinstance(value, str):
                cells += record(0x06, place + text(value))
            elif value is not None:
                cells += record(0x05, place + struct.pack("<d", value))
    size = record(0x94, struct.pack("<4I", 0, len(grid) - 1, 0, len(grid[0]) - 1))
    sheets = record(0x9C, struct.pack("<II", 0, 1) + text("rId1") + text("Data"))
    link = '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin"/></Relationships>'
    return as_zip(
        {
            "xl/workbook.bin": sheets + record(0x90) + record(0x84),
            "xl/_rels/workbook.bin.rels": link,
            "xl/worksheets/sheet1.bin": record(0x81) + size + record(0x91) + cells + record(0x92),
        }
    )


def as_zip(members):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


def grid_of(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


WRITERS = {
    "csv": lambda rows: as_csv(grid_of(rows)).encode(),
    "json": lambda rows: json.dumps(rows, default=str).encode(),
    "jsonl": lambda rows: "".join(json.dumps(row, default=str) + "\n" for row in rows).encode(),
    "xlsx": lambda rows: saved(workbook_of(Data=grid_of(rows))),
    "parquet": lambda rows: as_parquet(pa.Table.from_pylist(rows)),
    "arrow": lambda rows: as_arrow(pa.Table.from_pylist(rows), compression="lz4"),
    "arrow stream": lambda rows: as_arrow(pa.Table.from_pylist(rows), pa.ipc.new_stream),
}
