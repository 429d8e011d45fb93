import sys

from marlpe.parallel.user_code import use_folders

if not sys.flags.safe_path:  # then `python -m` has put the working folder first on the path
    use_folders(sys.path[:1], sys.path[1:])

from marlpe.cli import main

main()
