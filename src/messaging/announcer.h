#pragma once
#include "messaging/registration.h"
