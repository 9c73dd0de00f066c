from daskforest.cli import main

if __name__ == "__main__":  # a LocalCluster's workers import this module too
    main()
