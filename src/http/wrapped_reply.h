#pragma once
#include "http/handler.h"
