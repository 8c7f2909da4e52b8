from branchworker.cli import main

main()
