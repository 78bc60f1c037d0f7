#pragma once
#include "http/model_card.h"
