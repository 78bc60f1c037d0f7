#pragma once
#include "http/message.h"
