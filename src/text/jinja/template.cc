#include "text/jinja/template.h"
