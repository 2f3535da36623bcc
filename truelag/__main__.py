from truelag.cli import main

main()
