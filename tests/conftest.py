"""Where the Python tests find the built programs and the recorded fixtures."""

import gc
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import pytest
from person import Person, living_in

REPOSITORY = Path(__file__).resolve().parent.parent

# A shell's background job ignores Ctrl-C, and so would every program that the tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Only a `person` stops the servers that `dunlin run` leaves in the background.
os.environ["DUNLIN_FOREGROUND"] = "1"


def pytest_collection_finish() -> None:
    """The official clients' thousands of classes are no garbage, and need not be searched for it again."""
    gc.freeze()


@pytest.fixture(scope="session")
def repository() -> Path:
    return REPOSITORY


@pytest.fixture(scope="session")
def fixtures_dir() -> Path:
    return REPOSITORY / "tests" / "fixtures"


@pytest.fixture(scope="session")
def build_dir() -> Path:
    return Path(os.environ.get("DUNLIN_BUILD", REPOSITORY / "build")).resolve()


@pytest.fixture(scope="session")
def program(build_dir: Path) -> Callable[[str], Path]:
    """Finds a built program, such as a probe, by name. A missing one fails the test: it is never skipped."""

    def find(name: str) -> Path:
        path = build_dir / name
        if not path.is_file():
            pytest.fail(f"{path} is not built: run `make test`, or set DUNLIN_BUILD", pytrace=False)
        return path

    return find


@pytest.fixture(scope="session")
def dunlin(program: Callable[[str], Path]) -> Path:
    return program("dunlin")


@pytest.fixture(scope="session")
def serve_tiny(
    dunlin: Path, fixtures_dir: Path, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., AbstractContextManager[object]]:
    """Serves one of the tiny models, by its name, from a fresh home."""
    from serving import serving  # needs the official clients, which not every suite installs

    def start(name: str, env: dict[str, str] | None = None) -> AbstractContextManager[object]:
        home = tmp_path_factory.mktemp("home")
        return serving(dunlin, fixtures_dir / name, home, "--backend", "cpu", "--threads", "1", env=env)

    return start


@pytest.fixture
def person(dunlin: Path, tmp_path: Path) -> Iterator[Person]:
    with living_in(tmp_path / "person", dunlin) as someone:
        yield someone


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request: pytest.FixtureRequest) -> bool:
    return bool(request.param)
