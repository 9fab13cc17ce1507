from sdkdiff._cli.app import main

main()
