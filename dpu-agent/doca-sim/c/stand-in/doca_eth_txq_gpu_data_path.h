#include "doca_eth_txq.h"
