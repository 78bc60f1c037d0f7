#pragma once
#include "text/chat/sources.h"
