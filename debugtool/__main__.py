from debugtool.cli.main import main

main()
