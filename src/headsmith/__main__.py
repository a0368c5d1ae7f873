from headsmith.cli import main

main()
