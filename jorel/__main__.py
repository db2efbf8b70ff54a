from jorel.cli import main

main()
