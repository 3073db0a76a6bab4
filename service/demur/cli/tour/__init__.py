"""`demur tour`, which plays the retraining cycle on a simulated desk."""

from typing import Annotated

from typer import Context, Option


def tour(
    context: Context,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port of its server. With 0, it takes a free one.")
    ] = 0,
    pause: Annotated[bool, Option(help="Wait for Enter after each step.")] = True,
) -> None:
    """See a model's whole life on a simulated desk, from a silent trial to a stop and a reset.

    It runs the real commands against a server of its own, in a temporary folder.
    """
    from demur.cli.tour.stage import staged
    from demur.cli.tour.story import Story

    def run_command(arguments: list[str]) -> None:
        context.find_root().command.main(arguments, "demur", standalone_mode=False)

    with staged(run_command, port=port, pauses=pause) as stage:
        Story(stage).play()
