from hunt.running import main

main()
