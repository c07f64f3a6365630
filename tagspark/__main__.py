from tagspark.cli import main

main()
