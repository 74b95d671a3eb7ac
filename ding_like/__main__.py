from ding_like.entry.cli import main

if __name__ == "__main__":
    main(prog_name="ding-like")
