from stanserve.cli import main

if __name__ == "__main__":  # The API's helper processes import this module too.
    main()
