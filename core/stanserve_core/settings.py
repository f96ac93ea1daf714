"""Everything an operator can set, as STANSERVE_* environment variables."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import platformdirs
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PositiveInt, SecretStr, TypeAdapter
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from stanserve_core.host import usable_cores, usable_memory

MIB = 2**20
GIB = 2**30
_USUAL_PORT = 8000
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _read_duration(value: object) -> object:
    """Adds `90`, `15m`, `12h` and `30d` to the ISO 8601 durations that pydantic reads."""
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhdw]?)", value.strip())):
        return float(match[1]) * _UNIT_SECONDS[match[2]]
    return value


def _without_service_link(value: object) -> object:
    """Kubernetes sets STANSERVE_PORT=tcp://address:port in every pod beside a Service named stanserve."""
    return _USUAL_PORT if isinstance(value, str) and value.startswith("tcp://") else value


def _split_list(value: object) -> object:
    return [key.strip() for key in value.split(",") if key.strip()] if isinstance(value, str) else value


Duration = Annotated[timedelta, BeforeValidator(_read_duration), Field(ge=timedelta(0))]
_DURATION: TypeAdapter[timedelta] = TypeAdapter(Duration)


def _read_seconds(value: object) -> object:
    try:
        return _DURATION.validate_python(value).total_seconds() if isinstance(value, str) else value
    except (ValueError, OverflowError):
        raise ValueError("give seconds, or a duration such as 15m, 12h, 30d or P30D") from None


# A duration in a request, of up to a century.
Seconds = Annotated[
    float, Field(ge=0, le=36525 * 86400), BeforeValidator(_read_seconds, json_schema_input_type=float | str)
]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
HostAndPort = Annotated[str, Field(pattern=r"^([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?$"), AfterValidator(str.lower)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STANSERVE_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535), BeforeValidator(_without_service_link)] = _USUAL_PORT
    api_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split_list)] = []
    # A TOML file. A link to it is followed anew each time, since tools replace a file by changing such a link.
    accounts: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] | None = None
    webhook_hosts: Annotated[list[HostAndPort], NoDecode, BeforeValidator(_split_list)] = []
    root_path: Annotated[str, Field(pattern=r"^(/[\w.~-]+)*/?$"), AfterValidator(lambda path: path.rstrip("/"))] = ""

    data_dir: Folder = Field(default_factory=lambda: platformdirs.user_data_path("stanserve"))
    cache_dir: Folder = Field(default_factory=lambda: platformdirs.user_cache_path("stanserve"))
    scratch_dir: Folder = Field(default_factory=lambda known: known["data_dir"] / "scratch")
    models_dir: Folder | None = None
    redis_url: SecretStr | None = None
    store_url: str = Field(default_factory=lambda known: str(known["data_dir"] / "store"))

    conda_channel: str = "conda-forge"  # Or the URL of a mirror of it.

    slots: PositiveInt = Field(default_factory=usable_cores)
    # A value for clang's -march, or `portable`, which an image sets, since it runs on other processors.
    cpu: str = Field("native", pattern=r"^[\w.+-]+$")
    # Run submitted programs even where the kernel cannot confine them.
    trust_programs: bool = False
    retention: Duration | None = None
    # Docker and Kubernetes are commonly given 30 s between SIGTERM and SIGKILL.
    grace: Duration = timedelta(seconds=20)

    # How long a transfer may stand still, and how long a running job waits for the store.
    idle_timeout: Annotated[Duration, Field(gt=timedelta(0), le=timedelta(days=1))] = timedelta(seconds=30)
    store_patience: Duration = timedelta(minutes=2)

    max_body: ByteSize = ByteSize(256 * MIB)
    max_dataset: ByteSize = ByteSize(GIB)
    max_program: ByteSize = ByteSize(MIB)
    max_nesting: PositiveInt = 32
    max_chains: PositiveInt = 64
    max_batch_items: PositiveInt = 10_000
    max_waiting: PositiveInt = 100_000
    job_timeout: Duration = timedelta(hours=24)
    build_timeout: Duration = timedelta(minutes=10)
    max_output: ByteSize = ByteSize(10 * GIB)
    max_log: ByteSize = ByteSize(MIB)
    # A fifth of the memory is left for the workers, the API and Redis.
    chain_memory: ByteSize = Field(default_factory=lambda known: ByteSize(usable_memory() * 0.8 / known["slots"]))
    # Parsed JSON takes up to twelve times the size of its text.
    request_memory: ByteSize = ByteSize(4 * GIB)
    cache_size: ByteSize = ByteSize(5 * GIB)
    min_free_disk: ByteSize = ByteSize(512 * MIB)

    @property
    def needs_keys(self) -> bool:
        return bool(self.api_keys) or self.accounts is not None
