from jamlab.cli.app import main

main()
