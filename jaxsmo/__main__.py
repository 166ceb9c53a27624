from jaxsmo.cli import main

main()
