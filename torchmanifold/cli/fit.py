"""``torchmanifold fit``."""

import warnings


def run(arguments: list[str]) -> None:
    try:
        import torchmanifold.lightning  # noqa: F401  # so that configs can use its short names
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from error
    from pytorch_lightning.cli import LightningCLI

    # The arguments are those of this process, which DDP repeats for the other ranks.
    warnings.filterwarnings("ignore", "LightningCLI's args parameter")
    warnings.filterwarnings("ignore", ".*does not have many workers")  # the data is in memory
    LightningCLI(args=["fit", *arguments], parser_kwargs={"prog": "torchmanifold"})
