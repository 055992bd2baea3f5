from olstream.cli.main import main

main(prog_name="olstream")
