"""The flags that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option


def option(metavar: str, description: str, **more: Any) -> Any:
    return Option(metavar=metavar, help=description, **more)


def flag(name: str, description: str) -> Any:
    return Option(name, help=description)


Words = Annotated[list[str] | None, Argument(metavar="OP FIELD=VALUE", help="Such as: gemm m=512 n=512 k=512")]
Server = Annotated[str | None, option("URL", "The service to use; by default TILEWRIGHT_SERVER.")]
Device = Annotated[str | None, option("D", "A device's name, cuda, sycl, cpu, gpu, or part of its model.")]
Json = Annotated[bool, flag("--json", "Print JSON alone on standard output.")]
Warm = Annotated[bool, flag("--warm", "Times with a warm cache, instead of a cold one.")]
