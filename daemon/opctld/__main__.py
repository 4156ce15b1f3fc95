from opctld.main import main

main()
