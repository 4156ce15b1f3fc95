// <regex> instantiates hundreds of templates, which the optimiser inlines deeply.
#include <regex>

int main(int argc, char **argv)
{
    return std::regex_search(argv[0], std::regex(argv[argc - 1]));
}
