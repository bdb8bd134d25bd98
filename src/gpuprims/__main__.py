"""Without a command, shows this machine's set-up, then checks and times each primitive against torch."""

import argparse
import sys

from gpuprims.commands import build, demo


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpuprims", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    builder = commands.add_parser("build", help=build.__doc__, description=build.__doc__)
    build.add_arguments(builder)
    options = parser.parse_args()
    return build.main(options, builder) if options.command else demo.main()


if __name__ == "__main__":
    sys.exit(main())
