"""Commands that run a service and its devices."""

from typing import Annotated

import typer

from tilewright._address import DEFAULT_HOST, DEFAULT_PORT
from tilewright.cli.commands.flags import Device, Json, Server, flag, option

app = typer.Typer()


@app.command()
def devices(server: Server = None, as_json: Json = False) -> None:
    """List this machine's devices, or those of a service."""
    from tilewright.cli.queries import list_devices

    list_devices(server, as_json)


@app.command()
def serve(
    host: Annotated[str, option("H", "The address to listen on.")] = DEFAULT_HOST,
    port: Annotated[int, option("P", "0 takes any free port.", min=0, max=65535)] = DEFAULT_PORT,
    db: Annotated[
        str | None, option("URL", "sqlite:///FILE or postgresql://...; by default in TILEWRIGHT_HOME.")
    ] = None,
) -> None:
    """Run the service: the API, the queue and the dashboard."""
    from tilewright.cli.hosting import serve_until_signal

    serve_until_signal(host, port, db)


@app.command()
def runner(
    server: Server = None,
    device: Device = None,
    uploads: Annotated[bool, flag("--allow-uploaded-kernels", "Run users' kernels, which are arbitrary code.")] = False,
    exit_when_idle: Annotated[bool, flag("--exit-when-idle", "End when the queue has no job for it.")] = False,
) -> None:
    """Take jobs from a service, and run them on a device of this machine."""
    from tilewright.cli.running import run_until_signal

    run_until_signal(server, device, allow_uploaded_kernels=uploads, exit_when_idle=exit_when_idle)
