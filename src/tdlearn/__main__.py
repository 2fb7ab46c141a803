from tdlearn.cli.main import main

main()
