from tabray.cli import main

main()
