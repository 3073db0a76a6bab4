"""Turns a Serve config's `args` into deployments."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, TypeAdapter, ValidationError
from ray import serve

from demur.bundle import repository
from demur.engine.choices import EngineOptions, Provider
from demur.errors import DemurError, quoted
from demur.server import key_file
from demur.server.settings import Settings
from demur.transports.ray.members import MemberHost
from demur.transports.ray.replica import Replica, ReplicaCounts


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    models: Path
    provider: Provider = Provider.AUTO
    threads: PositiveInt = 1
    max_rows: PositiveInt = Settings.max_rows
    adaptive: bool = False
    member_hosts: list[dict[str, Any]] = []  # Ray's actor options for each


def application(args: dict[str, Any]) -> serve.Application:
    """Builds the Serve application from a config's `args`.

    Secrets come from the environment here, once, so that no replica can lack the key.
    """
    try:
        arguments = _Arguments.model_validate(args)
    except ValidationError as error:
        fault = error.errors()[0]
        raise DemurError(f"args.{'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    journal = os.environ.get("DEMUR_JOURNAL")
    if journal is not None and not journal.startswith("postgres"):
        raise DemurError("Replicas share one journal, so DEMUR_JOURNAL must be postgresql://...")
    if arguments.member_hosts and arguments.provider is Provider.AUTO:
        raise DemurError("With member_hosts, name their provider: cpu, cuda, tensorrt or webgpu.")
    keys = None
    if keys_file := os.environ.get("DEMUR_KEYS"):
        keys = Path(keys_file).absolute()
        key_file.read(keys)
    settings = Settings(
        repository=arguments.models.absolute(),
        engine=EngineOptions(arguments.provider, threads=arguments.threads),
        max_rows=arguments.max_rows,
        keys=keys,
        no_keys=_no_keys(),
        journal=journal,
        adaptive=arguments.adaptive,
    )
    hosts = [
        _deployment(MemberHost, f"members-{index}", ray_actor_options=options).bind()
        for index, options in enumerate(arguments.member_hosts)
    ]
    tally = _deployment(ReplicaCounts, "tally", ray_actor_options={"num_cpus": 0}).bind()
    # Ray's default of 5 ongoing requests would starve batches, and its queue has no end.
    replicas = _deployment(Replica, "demur", max_ongoing_requests=256, max_queued_requests=1024)
    # Versions are chosen once, so that a later replica doesn't pick up an unpromoted one.
    directories = repository.models(settings.repository)
    bound: serve.Application = replicas.bind(settings, directories, tally, hosts)
    return bound


def _no_keys() -> bool:
    text = os.environ.get("DEMUR_NO_KEYS") or "0"
    try:
        return TypeAdapter(bool).validate_python(text)
    except ValidationError:
        raise DemurError(f"DEMUR_NO_KEYS is {quoted(text)}. Set it to 1, or unset it.") from None


def _deployment(kind: type, name: str, **options: Any) -> Any:
    # Demur's own log has the requests, and keeps users' values out of it.
    quiet = {"enable_access_log": False}
    return serve.deployment(name=name, logging_config=quiet, **options)(kind)
