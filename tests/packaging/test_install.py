"""Build the distributions, and run a wheel and a git URL installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
import urllib.request
import venv
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCE_DIRECTORIES = {"batch", "schemas", "src", "stream"}
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]

# Each installation compiles the kernels again.
pytestmark = pytest.mark.timeout(600)


def run_command(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def files():
    """The work tree's files and symbolic links that git does not ignore."""
    output = run_command(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    return [Path(name) for name in output.split("\0") if name and (ROOT / name).exists()]


@pytest.fixture(scope="module")
def package_files(files):
    """The expected paths under `daypart/`, with the links in src/daypart resolved."""
    return {
        f"daypart/{file.as_posix().removeprefix('src/daypart/')}"
        for file in files
        if file.parts[0] in SOURCE_DIRECTORIES and (ROOT / file).is_file()
    }


@pytest.fixture(scope="module")
def repository(files, tmp_path_factory):
    """The work tree as a new repository, so that no earlier build can hide a missing file."""
    directory = tmp_path_factory.mktemp("repository")
    for file in files:
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / file).copy(directory / file, follow_symlinks=False)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run_command("git", "init", cwd=directory)
    run_command("git", "add", ".", cwd=directory)
    run_command("git", *author, "commit", "--no-gpg-sign", "--message", "Copy", cwd=directory)
    return directory


def build_wheel(source, directory):
    run_command(*PIP, "wheel", "--no-deps", "--no-build-isolation", source, cwd=directory)
    return next(directory.glob("*.whl"))


def list_wheel_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    return build_wheel(repository, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def installation(request, repository, wheel, tmp_path_factory):
    """A virtual environment: the wheel with the pinned dependencies, or git with the newest."""
    directory = tmp_path_factory.mktemp("installation")
    venv.create(directory, symlinks=True)
    install = [*PIP, "--python", directory / "bin/python", "install"]
    if request.param == "wheel":
        run_command(*install, "--no-deps", wheel, cwd=directory)
        site = next(directory.glob("lib/*/site-packages"))
        (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    elif os.environ.get("CI"):
        run_command(*install, "--no-compile", f"git+{repository.as_uri()}", cwd=directory)
    else:
        pytest.skip("downloads every dependency again: set CI=true to run it")
    module_path = run_command(
        "bin/python", "-c", "import daypart.cli as cli; print(cli.__file__)", cwd=directory
    )
    assert Path(module_path).is_relative_to(directory)
    yield directory
    shutil.rmtree(directory)


def test_wheel_contains_exactly_the_package_files(package_files, wheel):
    assert list_wheel_files(wheel) == package_files


def test_sdist_has_regular_files_and_builds_the_same_wheel(package_files, repository, tmp_path):
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=repository
    )
    [sdist] = tmp_path.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {member.name.partition("/")[2] for member in archive if member.isfile()}
    metadata_files = {".gitignore", "PKG-INFO", "README.md", "pyproject.toml"}
    assert names == metadata_files | {f"src/{name}" for name in package_files}
    assert list_wheel_files(build_wheel(sdist, tmp_path)) == package_files


def test_image_build_context_builds_the_same_wheel(package_files, repository, tmp_path):
    """Copy the allow list of .dockerignore as Docker does, keeping symbolic links."""
    context = tmp_path / "context"
    context.mkdir()
    for pattern in (ROOT / ".dockerignore").read_text().splitlines():
        if pattern.startswith("!"):
            (repository / pattern[1:]).copy_into(context, follow_symlinks=False)
    assert list_wheel_files(build_wheel(context, tmp_path)) == package_files


def test_installation_runs_the_demo(installation, tmp_path):
    output = run_command(installation / "bin/daypart", "demo", cwd=tmp_path).lower()
    assert "morning" in output
    assert "night" in output


def is_ready(address):
    with suppress(OSError), urllib.request.urlopen(f"http://{address}/readyz", timeout=5):
        return True
    return False


def test_installation_starts_a_worker(services, installation, tmp_path):
    """faust-streaming 633: the newest aiokafka broke every new installation."""
    command = [installation / "bin/daypart", "worker"]
    worker = subprocess.Popen(command, cwd=tmp_path, env=os.environ | services)
    try:
        while not is_ready(services["DAYPART_HTTP"]):
            assert worker.poll() is None
            time.sleep(0.2)
        worker.terminate()
        assert worker.wait(30) == 0
    finally:
        worker.kill()
        worker.wait()
