from holdshort.cli.main import main

main()
