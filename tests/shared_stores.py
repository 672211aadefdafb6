"""Runs pytest against a real PostgreSQL and a real S3-compatible server, both on loopback.

    python -m tests.shared_stores tests/service/storage

Each data directory that a test uses then gets its own database and its own S3 prefix.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg
from pyarrow import fs

_DATABASE, _STORAGE = "TEST_POSTGRESQL_URL", "TEST_S3_ADDRESS"
IN_USE = _DATABASE in os.environ


@functools.cache
def stores_of(data_dir):
    """Settings for the shared stores, or none if the tests run on SQLite and a local folder."""
    if not IN_USE:
        return {}
    name = "test" + hashlib.sha256(str(data_dir).encode()).hexdigest()[:16]
    with psycopg.connect(f"{os.environ[_DATABASE]}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return {
        "database_url": f"{os.environ[_DATABASE]}/{name}",
        "storage_url": _storage_url(os.environ[_STORAGE], name),
    }


def _storage_url(address, prefix):
    options = f"region=us-east-1&scheme=http&endpoint_override={address}"
    return f"s3://woodlot:secret@woodlot/{prefix}?{options}"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in listeners:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in listeners]


def _program(name, *other_folders):
    path = os.pathsep.join(map(str, [os.environ["PATH"], *other_folders]))
    return shutil.which(name, path=path) or sys.exit(f"{name} is not installed, or not on the path")


@contextlib.contextmanager
def _running(command, folder, is_up, **options):
    with (
        (folder / "log").open("w+") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, **options) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _succeeds(is_up):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[0]} did not start:\n{(folder / 'log').read_text()}")
                time.sleep(0.2)
            yield
        finally:
            process.kill()


def _succeeds(action):
    try:
        action()
    except (OSError, psycopg.OperationalError):
        return False
    return True


@contextlib.contextmanager
def postgresql():
    debian_folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, (port,) = Path(name), free_ports(1)
        if user:
            shutil.chown(folder, user)
        create = [
            _program("initdb", *debian_folders),
            "data",
            "-U",
            "woodlot",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(create, cwd=folder, user=user, check=True, capture_output=True)
        serve = [
            _program("postgres", *debian_folders),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
        ]
        serve += ["-k", "", "-F", "-N", "300"]
        url = f"postgresql://woodlot@127.0.0.1:{port}"
        with _running(serve, folder, lambda: psycopg.connect(f"{url}/postgres").close(), user=user):
            yield url


@contextlib.contextmanager
def seaweedfs():
    parts = ["s3.", "master.", "volume.", "filer."]
    flags = [f"-{part}{kind}" for part in parts for kind in ("port", "port.grpc")]
    ports = free_ports(len(flags))
    address = f"127.0.0.1:{ports[0]}"
    serve = [_program("weed"), "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    serve += ["-master.volumeSizeLimitMB=256", "-volume.max=100"]
    serve += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    serve += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    keys = {"AWS_ACCESS_KEY_ID": "woodlot", "AWS_SECRET_ACCESS_KEY": "secret"}

    def make_bucket():
        socket.create_connection(("127.0.0.1", ports[0])).close()
        url = _storage_url(address, "trial") + "&allow_bucket_creation=true"
        files, root = fs.FileSystem.from_uri(url)
        files.create_dir(root)
        with files.open_output_stream(f"{root}/first") as file:
            file.write(bytes(2**16))

    with (
        tempfile.TemporaryDirectory() as name,
        _running(serve, Path(name), make_bucket, env=os.environ | keys),
    ):
        yield address


def main():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with postgresql() as url, seaweedfs() as address:
        variables = os.environ | {_DATABASE: url, _STORAGE: address}
        return subprocess.call([sys.executable, "-m", "pytest", *sys.argv[1:]], env=variables)


if __name__ == "__main__":
    sys.exit(main())
