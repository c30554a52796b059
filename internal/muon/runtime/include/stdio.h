#include <muon.h>
