"""One offline HTML file. Its scripts only sort, filter and expand what analysis gave them."""
