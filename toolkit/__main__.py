from marlpe.cli import main

main()
